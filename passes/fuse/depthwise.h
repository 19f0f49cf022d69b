#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace ingot {

/// With tensor cores, has a narrow pointwise convolution of many positions compute the depthwise
/// one before it, activation and all, as it fills its tiles. The tensor between them is then
/// neither stored nor read.
Graph fuse_depthwise(const Graph& graph, const Target& target);

}  // namespace ingot
