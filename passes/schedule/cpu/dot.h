// Contractions of narrow integers with constant weights, by the target's dot-product instruction.
// A tile's rows are first gathered into scratch memory, as that instruction wants its elements, so
// the inner loop is the same for every window, stride and layout.
#pragma once

#include "passes/schedule/cpu/matmul.h"
#include "passes/schedule/generator.h"

namespace ingot::cpu {

bool suits_dot(const Problem& problem, const Matmul& matmul);
/// Takes the axes from `matmul`, and chooses tiles and blocks of its own.
void add_dot(const Problem& problem, Matmul matmul, Candidates& candidates);

}  // namespace ingot::cpu
