// Walks from a tensor back to where its elements come from.
#pragma once

#include <functional>
#include <set>
#include <vector>

#include "ir/graph.h"

namespace ingot {

/// A node, at some coordinates.
struct Read {
  NodeId node;
  Indices coordinates;
  bool operator==(const Read&) const = default;
};

using NodeTest = std::function<bool(NodeId)>;

/// Follows an element through plain views, and through each node of one operand that `passes`,
/// which is asked about every node on the way. It stops at a view where the coordinates would
/// grow too complex.
Read trace(const Graph& graph, Read read, const NodeTest& passes = {});

/// `root` and the nodes that it alone needs, as far back as they are plain views, maps, or pass
/// `is_wanted`. Empty if `root` itself is none of these, or is an output.
std::set<NodeId> private_nodes(const Graph& graph, const std::vector<NodeIds>& users, NodeId root,
                               const NodeTest& is_wanted);

}  // namespace ingot
