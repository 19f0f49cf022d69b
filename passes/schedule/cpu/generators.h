// The CPU family's generators. Each adds its candidates for the problems that suit it.
#pragma once

#include "passes/schedule/writer/generator.h"
#include "passes/schedule/writer/winograd_use.h"

namespace ingot::cpu {

/// Contractions, as register tiles of rows × vectors of columns.
void add_matmul(const Problem& problem, Candidates& candidates);
/// Convolutions, with fewer multiplications.
void add_winograd(const Problem& problem, WinogradUse use, Candidates& candidates);
/// Contractions of narrow integers or bf16 with constant weights, by the vector unit's dot product.
void add_dot_matmul(const Problem& problem, Candidates& candidates);
void add_dot_depthwise(const Problem& problem, Candidates& candidates);
/// A few rows times packed weights, or large ones of `panel_dtype`. Says whether it suits.
bool add_matvec(const Problem& problem, DType panel_dtype, Candidates& candidates);
/// Vectors of neighbouring results: elementwise work, pooling, and depthwise convolution.
void add_across(const Problem& problem, Candidates& candidates);
/// Vectors along each reduction: softmax, norms, and matrix × vector.
void add_along(const Problem& problem, Candidates& candidates);

void write_halo(KernelWriter& writer);

}  // namespace ingot::cpu
