// Computes on quantized values themselves, where a model dequantizes them first (the QDQ form).
#pragma once

#include "ir/graph.h"

namespace ingot {

/// Moves `Dequantize` nodes of 8-bit values past their readers:
/// - A contraction of two becomes exact i32 sums, which are then scaled. Scales and zero points
///   must not vary along the sum. It reads the bytes as they are if the right operand has no zero
///   point, and otherwise their i16 distances from the zero points.
/// - A maximum of one with a single positive scale is taken of the bytes.
Graph compute_in_integers(const Graph& graph);

}  // namespace ingot
