// The CPU family's generators. Each adds its candidates for the problems that suit it.
#pragma once

#include "passes/graph/contraction.h"
#include "passes/schedule/writer/generator.h"
#include "passes/schedule/writer/winograd_use.h"

namespace ingot::cpu {

/// Contractions that have columns. Says whether other generators must leave it alone: they read
/// weights as they lie, which is slower, and would be a second copy.
bool add_product(const Problem& problem, Candidates& candidates);
/// The same for one case of the contraction, as register tiles of rows × vectors of columns.
bool add_matmul(const Problem& problem, const Contraction& contraction, Candidates& candidates);
/// The same by AMX. Says whether it suits.
bool add_amx_matmul(const Problem& problem, const Contraction& contraction, Candidates& candidates);
/// Convolutions, with fewer multiplications.
void add_winograd(const Problem& problem, WinogradUse use, Candidates& candidates);
/// Depthwise convolutions of narrow integers with constant weights.
void add_dot_depthwise(const Problem& problem, Candidates& candidates);
/// Products with quantized weights, by the dot product of bytes. Says whether that takes int8
/// activations, which no other generator could beat.
bool add_block_dot(const Problem& problem, const Contraction& contraction, Candidates& candidates);
/// A few rows times packed weights, or large ones of `panel_dtype`. Says whether it suits.
bool add_matvec(const Problem& problem, const Contraction& contraction, DType panel_dtype,
                Candidates& candidates);
/// Vectors of neighbouring results: elementwise work, pooling, and depthwise convolution.
void add_across(const Problem& problem, Candidates& candidates);
/// Elementwise work that changes which axis is contiguous, a square at a time.
void add_transpose(const Problem& problem, Candidates& candidates);
/// Vectors along each reduction: softmax, norms, and matrix × vector.
void add_along(const Problem& problem, Candidates& candidates);

void write_halo(KernelWriter& writer);

}  // namespace ingot::cpu
