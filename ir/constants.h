// Nodes that depend on constants alone, but have not been folded: their values may be far larger
// than what they are made from, as 4-bit integers are once each has a byte.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace ingot {

/// For each node, how many elements of constants it is made from. None if it depends on anything
/// else.
std::vector<std::optional<double>> find_stored_sizes(const Graph& graph);

/// Adds such a node of `from` to `to`, with all that it needs.
NodeId copy_constant(const Graph& from, NodeId root, Graph& to);

/// Computes such a node.
Tensor value_of(const Graph& graph, NodeId root);

}  // namespace ingot
