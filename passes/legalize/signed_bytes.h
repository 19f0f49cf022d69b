// Arm's dot products and SXTB16 take signed bytes, and many quantizers write unsigned ones.
#pragma once

#include "ir/graph.h"

namespace ingot {

/// Stores what a `Quantize` makes u8 as i8, 128 lower, and corrects the sums of the products that
/// read it. So it does with u8 inputs of such a graph. No result changes.
Graph use_signed_bytes(const Graph& graph);

}  // namespace ingot
