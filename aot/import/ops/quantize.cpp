#include "aot/import/ops/quantize.h"

#include <cmath>

#include "aot/import/ops/cast.h"
#include "aot/import/ops/movement.h"
#include "ir/quantization.h"

namespace ingot::ops {
namespace {

Value without_small_floats(Value x) {
  return x && is_float(x.dtype()) && is_storage_only(x.dtype()) ? cast(x, DType::f32) : x;
}

/// A `Quantize` or a `Dequantize`, with its operands brought to one rank.
template <class Kind>
Node node_of(Kind how, DType dtype, Value x, Values parameters, const Blocks& blocks) {
  std::erase(parameters, Value());
  for (const Value parameter : parameters) {
    if (blocks.size == 1) x = broadcast(x, broadcast_shapes(x.shape(), parameter.shape()));
  }
  how.blocks.assign(x.rank(), 1);
  if (blocks.size > 1) how.blocks[blocks.axis] = blocks.size;
  NodeIds operands{without_small_floats(x).id()};
  for (const Value parameter : parameters) {
    operands.push_back(
        align(without_small_floats(parameter), x.rank() - parameter.rank(), x.rank()).id());
  }
  return {std::move(how), std::move(operands), dtype, x.shape()};
}

/// To a float, where only the cast rounds.
Value quantize_to_float(Graph& graph, const Node& node, bool saturate) {
  const Value x(graph, node.operands[0]);
  const auto parameter = [&](size_t i, DType dtype) {
    const Value given = cast({graph, node.operands[i]}, dtype);
    return view(given, node.shape, parameter_at(node, given.shape(), axes(node.shape)));
  };
  Value ratio = convert(x / parameter(node::Dequantize::scales, x.dtype()), DType::f32);
  if (node.operands.size() > node::Dequantize::zero_points)
    ratio = ratio + parameter(node::Dequantize::zero_points, DType::f32);
  return cast(ratio, node.dtype, {.saturate = saturate});
}

}  // namespace

Value quantize(Value x, Value scale, Value zero_point, DType dtype,
               const QuantizeOptions& options) {
  if (dtype == DType::boolean) fail("cannot quantize to bool");
  Graph& graph = x.graph();
  Node node = node_of(node::Quantize{.ties_away = options.ties_away}, dtype, x, {scale, zero_point},
                      options.blocks);
  if (is_float(dtype)) return quantize_to_float(graph, node, options.saturate);
  if (!is_storage_only(dtype)) return {graph, graph.add(std::move(node))};
  node.dtype = DType::i8;
  const double range = std::ldexp(1, bits(dtype));
  const double least = is_signed(dtype) ? -range / 2 : 0;
  return cast(clip({graph, graph.add(std::move(node))}, least, least + range - 1), dtype);
}

Value dequantize(Value x, Value scale, Value zero_point, const Blocks& blocks) {
  const DType dtype = is_storage_only(scale.dtype()) ? DType::f32 : widened(scale.dtype());
  return {x.graph(),
          x.graph().add(node_of(node::Dequantize{}, dtype, x, {scale, zero_point}, blocks))};
}

Value subtract_zero_point(Value x, Value zero_point) {
  if (x.dtype() != DType::i8 && x.dtype() != DType::u8)
    fail("the operands must be i8 or u8, not {}", to_string(x.dtype()));
  return dequantize(x, full(x.graph(), DType::i32, 1), zero_point);
}

Value unpack_bits(Value packed, int64_t width, int64_t count) {
  if (width != 2 && width != 4 && width != 8) fail("{} bits a weight are not supported", width);
  const int64_t per_byte = 8 / width;
  if (packed.dtype() != DType::u8 || count < 0 || count > packed.size(-1) * per_byte) {
    fail("{}{} does not hold rows of {} numbers of {} bits", to_string(packed.dtype()),
         to_string(packed.shape()), count, width);
  }
  Shape shape = packed.shape();
  const Index fields = shape.back() * per_byte;
  const Value shifts = iota(packed.graph(), DType::u8, {per_byte}, axis(0, per_byte) * width);
  const Value numbers = (unsqueeze(packed, {packed.rank()}) >> shifts) & ((1 << width) - 1);
  shape.back() = fields;
  return slice(reshape(numbers, shape), -1, 0, count);
}

}  // namespace ingot::ops
