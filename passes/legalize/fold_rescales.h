// Between two integer layers a quantized model scales, shifts, adds and divides, which would cost a
// GPU more than the layers do.
#pragma once

#include "ir/graph.h"

namespace ingot {

/// Computes what a `Quantize` rounds by one multiply-add for each tensor that it is a sum of, and
/// drops a `Quantize` that only undoes a `Dequantize`. A value within a few roundings of a tie may
/// then go the other way, so what the caller gives, and what is often a tie, is left alone.
Graph fold_rescales(const Graph& graph);

/// As `rounding_of_quantize`, but only for one that this pass has written.
NodeId folded_rounding(const Graph& graph, NodeId id);

}  // namespace ingot
