#include "passes/schedule/cpu/instruction_choice.h"

#include <algorithm>
#include <cmath>

#include "ir/elements.h"
#include "passes/graph/magnitudes.h"

namespace ingot::cpu {
namespace {

constexpr int sign_bit = 128;

bool fits(DType dtype, DType wanted) {
  return dtype == wanted || (is_integer(dtype) && !is_storage_only(dtype) && is_signed(wanted) &&
                             bits(dtype) < bits(wanted));
}

bool takes(const MatrixInstruction& instruction, const Graph& graph, const Contraction& c) {
  if (instruction.a == DType::bf16) return c.precision == Precision::bf16;
  const DType a = graph[c.rows.node].dtype;
  // Instructions that take two rows exist for either signedness, and need none.
  const bool has_offset = instruction.m == 1 && offset_of_a(instruction, a) != 0;
  return (fits(a, instruction.a) || has_offset) && fits(graph[c.columns.node].dtype, instruction.b);
}

/// A short sum would not repay the scaling of its row, and large weights would leave the row's
/// small elements too few digits.
bool suits_f16_sums(const Problem& problem, const Contraction& c) {
  constexpr int least_headroom = 4;
  return problem.target.cpu.has(MatrixOpcode::fmla_f16) && c.precision == Precision::f16 &&
         c.accumulator == DType::f32 && c.size(c.k) >= longest_f16_sum / 2 &&
         c.size(c.n) >= longest_f16_sum / 2 && f16_headroom(problem.graph, c) >= least_headroom;
}

}  // namespace

MatrixInstruction elementwise_instruction(const Target& target, DType dtype) {
  return target.cpu.matrix_instructions(dtype).back();
}

MatrixInstruction choose_instruction(const Problem& problem, const Contraction& c, int most_rows) {
  // The others take k in groups, which weights are packed in when compiling.
  const bool packs = !c.k.empty() && is_static(extents_of(c.domain, c.k)) &&
                     (c.n.empty() || c.domain[c.n.back()].is_constant()) &&
                     is_packable(problem.graph, c.columns);
  if (packs && suits_f16_sums(problem, c))
    return matrix_instruction(MatrixOpcode::fmla_f16, problem.target.cpu.vector_bytes);
  for (const MatrixInstruction& row : problem.target.cpu.matrix_instructions(c.accumulator)) {
    // Sums that are narrower saturate, and those in general registers are for `micro`.
    const bool has_vector_sums = row.n > 1 && bits(row.sums) == 32 && !row.is_amx();
    if (packs && has_vector_sums && row.m <= most_rows && takes(row, problem.graph, c)) return row;
  }
  return elementwise_instruction(problem.target, c.accumulator);
}

int f16_headroom(const Graph& graph, const Contraction& c) {
  constexpr double largest_power = 15;
  const double sum = Magnitudes(graph).peak(c.columns.node) * longest_f16_sum;
  return static_cast<int>(largest_power - std::clamp(std::ceil(std::log2(sum)), 0.0, 128.0));
}

int offset_of_a(const MatrixInstruction& instruction, DType dtype) {
  if (instruction.is_elementwise()) return 0;
  if (dtype == DType::i8 && instruction.a == DType::u8) return sign_bit;
  return dtype == DType::u8 && instruction.a == DType::i8 ? -sign_bit : 0;
}

Value to_a(KernelWriter& writer, const MatrixInstruction& instruction, Value elements) {
  Builder& b = writer.b;
  if (offset_of_a(instruction, b.type(elements).element) == 0)
    return writer.round_operand(elements, instruction.a);
  const Value same_bits = b.bitcast(elements, instruction.a);
  return b.compute(Op::bit_xor, {same_bits, b.literal({instruction.a, sign_bit})});
}

Value offset_correction(KernelWriter& writer, const MatrixInstruction& instruction,
                        const Contraction& c, PackedConstant columns, int64_t depth) {
  const int offset = offset_of_a(instruction, writer.problem.graph[c.rows.node].dtype);
  if (offset == 0) return {};
  const int64_t count = element_count(columns.shape) / depth;
  const auto column_sums = [=, n = instruction.n, packing = instruction.packing](const Tensor& b) {
    TensorBuffer result(DType::i32, {count});
    const std::span<uint32_t> sums = result.as<uint32_t>();  // which wrap as the kernel's do
    int64_t position = 0;
    for (int64_t k = 0; k < count / n * depth; k += packing) {
      for (uint32_t& sum : sums.subspan(k / depth * n, n)) {
        for (int i = 0; i < packing; ++i)
          sum -= offset * load_element<uint32_t>(b.data, position++);
      }
    }
    return result.tensor();
  };
  columns.dtype = DType::i32;
  columns.transform = {count, column_sums};
  return writer.constant(std::move(columns));
}

}  // namespace ingot::cpu
