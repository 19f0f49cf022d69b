// A norm of one row, such as a decoder has for each token, is too little work for a launch.
#pragma once

#include <vector>

#include "ir/graph.h"
#include "ir/target.h"

namespace ingot {

/// On a GPU, has each product of such a row and a matrix compute the norm itself, if nothing else
/// reads it.
Graph fuse_norms(const Graph& graph, const Target& target);

/// The reductions over a whole row of `length` that only `row` needs, the nodes that lead from them
/// to it, and the maps that only they read. Empty if there is no such reduction.
NodeIds norm_nodes(const Graph& graph, const std::vector<NodeIds>& users, NodeId row,
                   const Shape& length);

}  // namespace ingot
