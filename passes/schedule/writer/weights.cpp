// Packs weight matrices, and decodes them wherever they are read, so that every generator can take
// them.
#include "passes/schedule/writer/weights.h"

#include <algorithm>
#include <bit>

#include "ir/constants.h"
#include "ir/error.h"
#include "ir/evaluate.h"
#include "passes/graph/rewrite.h"
#include "passes/schedule/writer/writer.h"

namespace ingot {
namespace {

using Operand = node::Dequantize::Operand;

const Tensor& parameter(const Graph& graph, const Node& matrix, Operand which) {
  return graph[matrix.operands[which]].as<node::Constant>()->value;
}

/// Floats that are a view of a constant need no recipe, and can be packed in pieces.
std::optional<PackedConstant> packed_view(const Graph& graph, const Node& matrix,
                                          const WeightFormat& format) {
  if (format.is_quantized()) return {};
  const int width = format.strip_width;
  const Dims shape{format.strips(), format.strip_bytes() / bytes(format.element) / width, width};
  const Indices at = axes(to_shape(shape));
  const Node* node = &graph[matrix.operands[Operand::values]];
  if (is_map(*node, Op::convert)) node = &graph[node->operands[0]];
  std::optional<Access> access =
      Access::padded({at[1], at[0] * width + at[2]}, matrix.shape, {node->dtype, 0});
  if (const auto* view = node->as<node::View>()) {
    access = compose(*access, view->access);
    node = &graph[node->operands[0]];
  }
  const auto* constant = node->as<node::Constant>();
  if (!constant || !access) return {};
  return PackedConstant{constant->value, shape, *access, format.element};
}

/// Holds the recipe for the values, and not the values: those live only while they are packed.
PackedConstant packed_later(const Graph& graph, const Node& matrix, const WeightFormat& format) {
  if (auto packed = packed_view(graph, matrix, format)) return *std::move(packed);
  const auto recipe = std::make_shared<Graph>();
  recipe->output("values", copy_constant(graph, matrix.operands[Operand::values], *recipe));
  const auto pack = [recipe, format, scales = parameter(graph, matrix, Operand::scales),
                     zero_points = parameter(graph, matrix, Operand::zero_points)](const Tensor&) {
    Tensor values = evaluate(*recipe, {})[0];
    if (format.bits > bits(values.dtype))
      values = convert(values, integer_dtype(format.bits, is_signed(values.dtype)));
    return format.pack(values, scales, zero_points);
  };
  return {.source = Tensor::splat({DType::u8}),
          .dtype = DType::u8,
          .transform = {{format.byte_size(), pack}}};
}

}  // namespace

std::optional<WeightFormat> common_format(const Target& target, const Graph& graph,
                                          const Node& matrix) {
  const auto& how = *matrix.as<node::Dequantize>();
  const DType values = graph[matrix.operands[Operand::values]].dtype;
  // A CPU's lanes take neighbouring columns, and a GPU's threads share out one column.
  WeightFormat format{matrix.shape[0].constant(), matrix.shape[1].constant(), values, how.bits,
                      target.is_gpu() ? 1 : WeightFormat::simd_width};
  if (is_float(values)) return format;

  format.element = DType::u32;
  format.bits = static_cast<int>(std::bit_ceil<unsigned>(std::max(how.bits, 2)));
  const int64_t block = how.blocks[0];
  while (block < format.depth && block % format.rows_per_element() != 0) {
    if (format.bits == 8) return {};
    format.bits *= 2;
  }
  format.block = round_up(block, format.rows_per_element());
  format.scale = parameter(graph, matrix, Operand::scales).dtype;
  const Tensor& zero_points = parameter(graph, matrix, Operand::zero_points);
  if (is_float(zero_points.dtype)) format.zero_point = DType::f32;
  if (const std::optional<Scalar> zero = zero_points.as_splat())
    format.common_zero_point = zero->as_double() + format.bias(values);
  return format;
}

int KernelWriter::weights_buffer(NodeId matrix, const WeightFormat& format) {
  int number = problem.placements[matrix.number].buffer;
  if (buffers_[number].format == format) return number;
  if (buffers_[number].format) {
    number = static_cast<int>(buffers_.size());
    buffers_.emplace_back();
  }
  buffers_[number] = {.region = {Space::constants, 0, 0, format.byte_size()},
                      .constant = packed_later(problem.graph, problem.graph[matrix], format),
                      .format = format};
  return number;
}

Value KernelWriter::weights(NodeId matrix, const WeightFormat& format) {
  return pointer(weights_buffer(matrix, format));
}

Value KernelWriter::decode(const Request& request) {
  const std::optional<WeightFormat> common =
      common_format(problem.target, problem.graph, problem.graph[request.node]);
  if (!common) bug("weights that no layout suits were not expanded");
  const WeightFormat& format = *common;
  const Index& row = request.coordinates[0];
  const Index& column = request.coordinates[1];
  const int buffer = weights_buffer(request.node, format);
  // The last strip is padded, so a whole vector of it may be read.
  const Shape padded{format.depth, format.strips() * format.strip_width};
  const Indices guards =
      request.speculative ? Access::padded(request.coordinates, padded, {}).guards : Indices{};
  const auto part = [&](DType dtype, const Index& position) {
    const int64_t size = format.byte_size() / bytes(dtype);
    return load({buffer, Layout::dense(dtype, {size})}, {position}, request.lanes, guards);
  };
  const Value stored = part(format.element, format.element_at(row, column));
  if (!format.is_quantized()) return stored;

  const Value shift = b.value(row % format.rows_per_element() * format.bits, request.lanes);
  const Value lowered = b.compute(Op::shift_right, {stored, b.convert(shift, DType::u32)});
  const Value integer = b.compute(Op::bit_and, {lowered, b.like(lowered, (1 << format.bits) - 1)});
  const Value zero = format.common_zero_point
                         ? b.literal(Scalar::of(DType::f32, *format.common_zero_point))
                         : part(format.zero_point, format.zero_point_at(row, column));
  const Value distance =
      b.compute(Op::subtract,
                {convert(b.bitcast(integer, DType::i32), DType::f32), convert(zero, DType::f32)});
  const Value scale = part(format.scale, format.scale_at(row, column));
  return b.compute(Op::multiply, {distance, convert(scale, DType::f32)});
}

}  // namespace ingot
