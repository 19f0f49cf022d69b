#include "passes/schedule/cpu/dot_form.h"

#include <algorithm>

#include "ir/elements.h"

namespace ingot::cpu {
namespace {

constexpr int half_range = 128;

bool fits(DType dtype, int width) {
  return is_integer(dtype) && !is_storage_only(dtype) &&
         bits(dtype) + (is_signed(dtype) ? 0 : 1) <= width;
}

/// `factor` times the sum of each column of packed i32 weights, wrapping as the kernel's sums do.
Tensor column_sums(const Tensor& packed, int64_t steps, const DotForm& form, int factor) {
  const int64_t strips = packed.size() / (steps * form.lanes * form.depth());
  TensorBuffer result(DType::i32, {strips * form.lanes});
  const std::span<uint32_t> sums = result.as<uint32_t>();
  int64_t position = 0;
  for (int64_t row = 0; row < strips * steps; ++row) {
    for (uint32_t& sum : sums.subspan(row / steps * form.lanes, form.lanes)) {
      for (int i = 0; i < form.depth(); ++i)
        sum += factor * load_element<uint32_t>(packed.data, position++);
    }
  }
  return result.tensor();
}

}  // namespace

std::optional<DotForm> DotForm::of(const Problem& problem, const Contraction& c) {
  if (c.k.empty() || !is_static(extents_of(c.domain, c.k)) ||
      !is_packable(problem.graph, c.columns))
    return {};
  const DType data = problem.graph[c.rows.node].dtype;
  const DType weights = problem.graph[c.columns.node].dtype;
  for (const MatrixInstruction& row : problem.target.cpu.matrix_instructions(c.accumulator)) {
    if (row.is_elementwise() || row.n == 1 || row.sums == DType::i16) continue;
    const bool flips =
        bits(row.a) == 8 && data != row.a && (data == DType::i8 || data == DType::u8);
    const int offset = !flips ? 0 : row.a == DType::u8 ? half_range : -half_range;
    if (is_float(row.a)
            ? c.precision == Precision::bf16
            : (flips || data == row.a || (is_signed(row.a) && fits(data, bits(row.a)))) &&
                  fits(weights, bits(row.b)))
      return DotForm{row.a, row.b, offset, row.n, row};
  }
  return {};
}

Value DotForm::to_data(KernelWriter& writer, Value elements) const {
  if (offset == 0) return writer.convert(elements, data);
  Builder& b = writer.b;
  const Value same_bits = b.bitcast(elements, data);
  return b.compute(Op::bit_xor, {same_bits, b.literal({data, half_range})});
}

Value DotForm::multiply_add(Builder& b, Value sums, Value weight_words, Value data_words) const {
  return b.emit(instruction::Dot{row}, {sums, data_words, weight_words}, {b.type(sums)})[0];
}

DotWeights::DotWeights(KernelWriter& writer, const DotForm& form,
                       const Contraction::Operand& columns, const Dims& shape, const Indices& point,
                       const Indices& guards)
    : b_(writer.b),
      form_(form),
      stored_(is_float(form.weights) ? form.weights : writer.problem.graph[columns.node].dtype),
      steps_(shape.end()[-3]) {
  PackedConstant packed = pack(writer.problem.graph, columns, shape, point, guards, stored_);
  words_ = writer.constant(packed);
  if (form.offset == 0) return;
  packed.dtype = DType::i32;
  packed.transform = {element_count(shape) / steps_ / form.depth(),
                      [form, steps = steps_](const Tensor& weights) {
                        return column_sums(weights, steps, form, -form.offset);
                      }};
  initial_ = writer.constant(std::move(packed));
}

Value DotWeights::initial(const Index& strip) const {
  if (!initial_) return b_.literal({form_.sums(), 0}, form_.lanes);
  const int size = form_.lanes * DotForm::word_bytes;
  return b_.load({DType::i32, form_.lanes}, b_.advance(initial_, strip * size), size);
}

Value DotWeights::address(const Index& strip, const Index& step) const {
  return b_.advance(words_, (strip * steps_ + step) * step_bytes());
}

Value DotWeights::words(const Index& strip, const Index& step) const {
  const Value stored =
      b_.load({stored_, form_.lanes * form_.depth()}, address(strip, step), step_bytes());
  return b_.bitcast(b_.convert(stored, form_.weights), DType::i32);
}

void load_invariants(KernelWriter& writer, const Indices& point, int lanes,
                     const std::vector<int>& axes) {
  const Problem& problem = writer.problem;
  for (const Element& read : problem.group.reads) {
    if (read.within || !problem.graph[read.node].is<node::Constant>()) continue;
    const Access access{problem.placements[read.node.number].layout.distinct(read.coordinates)};
    const auto varies = [&](int i) { return access.uses({Variable::Kind::axis, i}); };
    const auto is_gathered = [](const Index& i) { return i.uses(Variable::Kind::loaded); };
    if (std::ranges::none_of(axes, varies) && std::ranges::none_of(access.coordinates, is_gathered))
      writer.read(read.node, access.at(point), lanes);
  }
}

}  // namespace ingot::cpu
