// Puts independent work next to each other.
#pragma once

#include "ir/graph.h"

namespace ingot {

/// The same graph, ordered by the number of contractions and reductions on the longest path to each
/// node. Branches then advance in step, so that their kernels can share launches; and where two
/// meet, the longer one takes the sum as its epilogue.
Graph order_by_level(const Graph& graph);

}  // namespace ingot
