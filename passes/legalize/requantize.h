// Makes the step from wide sums back to narrow integers cheaper on a vector unit. No result
// changes: each shortcut is taken only where the constants and the ranges of values prove that.
#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace ingot {

Graph simplify_requantization(const Graph& graph, const CpuTraits& cpu);

}  // namespace ingot
