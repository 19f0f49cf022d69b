// Takes the floats out from between the integer layers of a quantized model.
#pragma once

#include "ir/graph.h"

namespace ingot {

/// Computes in i32 what a `Quantize` rounds, if that is made from integers by constant factors and
/// offsets, sums, products, clamps, pools, views, concatenations and softmax. The value that is
/// rounded stays within half a step of the exact one, so a result moves by at most one step.
/// Where that cannot be proved, the floats remain.
Graph use_fixed_point(const Graph& graph);

}  // namespace ingot
