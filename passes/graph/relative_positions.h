// Keeps biases by relative position, such as T5's, linear in the length.
#pragma once

#include "ir/graph.h"

namespace ingot {

/// A gather whose indices depend on two axes only through their difference gives a Toeplitz matrix.
/// This computes each of its diagonals once, and makes the matrix a view of them.
Graph tabulate_relative_positions(const Graph& graph);

}  // namespace ingot
