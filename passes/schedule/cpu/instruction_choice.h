// Which row of the target's table of matrix instructions multiplies a contraction, and how its
// operands take that row's types. Sums of integers are exact, whichever row it is.
#pragma once

#include "passes/graph/contraction.h"
#include "passes/schedule/writer/writer.h"

namespace ingot::cpu {

/// The row that every type has: FMA, or a multiplication and an addition.
MatrixInstruction elementwise_instruction(const Target& target, DType dtype);

/// The fastest row in vector registers that takes the operands, of those whose m is at most
/// `most_rows`. Only constant columns of a fixed size get one that is not elementwise.
MatrixInstruction choose_instruction(const Problem& problem, const Contraction& contraction,
                                     int most_rows = INT32_MAX);

/// A sum in f16 has no more terms than this.
inline constexpr int64_t longest_f16_sum = 32;
/// Such sums cannot overflow if the rows' elements are below 2 to this power.
int f16_headroom(const Graph& graph, const Contraction& contraction);

/// What is added to elements of `dtype` to make them the row's A: 0, or ±128 for bytes of the other
/// signedness.
int offset_of_a(const MatrixInstruction& instruction, DType dtype);
/// Elements as the row's A, with that offset.
Value to_a(KernelWriter& writer, const MatrixInstruction& instruction, Value elements);

/// A pointer to the i32 that each column's sum starts from, so that the offset cancels; or no value
/// if there is no offset. `columns` lie as [strip][`depth` / packing][n][packing].
Value offset_correction(KernelWriter& writer, const MatrixInstruction& instruction,
                        const Contraction& contraction, PackedConstant columns, int64_t depth);

}  // namespace ingot::cpu
