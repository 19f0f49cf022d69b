#include "passes/graph/walk.h"

#include <algorithm>

#include "ir/complexity.h"
#include "passes/graph/rewrite.h"

namespace ingot {

Read trace(const Graph& graph, Read read, const NodeTest& passes) {
  while (true) {
    const Node& node = graph[read.node];
    const bool goes_on = passes && passes(read.node);
    if (const auto* view = as_plain_view(node)) {
      const std::optional<Access> further = bounded_at(view->access, read.coordinates);
      if (!further) return read;
      read.coordinates = further->coordinates;
    } else if (!goes_on) {
      return read;
    }
    read.node = node.operands[0];
  }
}

std::set<NodeId> private_nodes(const Graph& graph, const std::vector<NodeIds>& users, NodeId root,
                               const NodeTest& is_wanted) {
  std::set<NodeId> own;
  // Last first, so that all of a node's users have been decided.
  for (std::set<NodeId> pending{root}; !pending.empty();) {
    const NodeId id = pending.extract(std::prev(pending.end())).value();
    const Node& node = graph[id];
    const auto is_own = [&](NodeId user) { return own.contains(user); };
    if (is_output(graph, id) || (id != root && !std::ranges::all_of(users[id.number], is_own)) ||
        !(as_plain_view(node) || node.is<node::Map>() || is_wanted(id))) {
      continue;
    }
    own.insert(id);
    if (!node.is<node::Contract>()) pending.insert(node.operands.begin(), node.operands.end());
  }
  return own;
}

}  // namespace ingot
