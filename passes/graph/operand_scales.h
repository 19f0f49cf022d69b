// Saves the kernels that would do nothing but scale a contraction's operands, as the slices of a
// joint query, key and value projection are scaled in exported attention.
#pragma once

#include "ir/graph.h"

namespace ingot {

/// Multiplies a contraction's result by a number, in place of a view that it reads. Only numbers
/// near 1 move, so that no range is lost.
Graph hoist_operand_scales(const Graph& graph);

}  // namespace ingot
