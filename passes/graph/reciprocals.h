#pragma once

#include "ir/graph.h"

namespace ingot {

/// Turns f32 division by a constant into multiplication where the quotient goes only into sums and
/// approximated functions, whose own rounding is no smaller. A quotient that may be compared,
/// rounded, cast or given to the caller stays exact.
Graph multiply_by_reciprocals(const Graph& graph);

}  // namespace ingot
