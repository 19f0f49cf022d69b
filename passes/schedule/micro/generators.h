// Generators of integer layers for microcontrollers with Arm's DSP extension or Helium. They count
// instructions, keep their code short, and write results in the order in which they lie in memory,
// so that those can replace the operands (see plan/overlap.h).
#pragma once

#include "passes/schedule/writer/generator.h"

namespace ingot::micro {

/// Whether an instruction that takes `wide` can be given every value of `narrow`.
inline bool holds_all(DType wide, DType narrow) {
  return is_integer(narrow) && !is_storage_only(narrow) &&
         bits(narrow) + (is_signed(narrow) ? 0 : 1) <= bits(wide);
}

/// Convolutions and matrix products with constant weights.
void add_product(const Problem& problem, Candidates& candidates);
/// Depthwise convolutions with constant weights.
void add_depthwise(const Problem& problem, Candidates& candidates);

/// None for other processors, or for a group that is no such layer.
inline Candidates candidates(const Problem& problem) {
  Candidates all;
  const CpuTraits& cpu = problem.target.cpu;
  const MatrixInstruction dot = cpu.matrix_instructions(DType::i32).front();
  const bool sums_in_general_registers = dot.n == 1 && !dot.is_elementwise();
  if (!cpu.microcontroller || !sums_in_general_registers || !problem.contraction()) return all;
  add_product(problem, all);
  add_depthwise(problem, all);
  return all;
}

}  // namespace ingot::micro
