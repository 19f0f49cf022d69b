#include "passes/fuse/norms.h"

#include <algorithm>

#include "passes/graph/walk.h"

namespace ingot {
namespace {

constexpr int64_t most_nodes = 24;

bool is_statistic(const Node& node, const Shape& length) {
  const auto* reduce = node.as<node::Reduce>();
  return reduce && node.dtype == DType::f32 && element_count(node.shape) == 1 &&
         reduce->result == node::Reduce::Result::value && reduce->extents == length &&
         reduce->access.guards.empty();
}

NodeIds norm_nodes(const Graph& graph, const std::vector<NodeIds>& users, NodeId row,
                   const Shape& length) {
  const auto is_reduce = [&](NodeId id) { return graph[id].is<node::Reduce>(); };
  NodeIds nodes;
  const auto is_taken = [&](NodeId id) { return std::ranges::count(nodes, id) > 0; };
  for (const NodeId id : private_nodes(
           graph, users, row, [&](NodeId other) { return is_statistic(graph[other], length); })) {
    const bool feeds =
        graph[id].is<node::Map>() && std::ranges::all_of(users[id.number], is_reduce);
    if (is_reduce(id) || feeds || std::ranges::any_of(graph[id].operands, is_taken))
      nodes.push_back(id);
  }
  return std::ssize(nodes) <= most_nodes ? nodes : NodeIds{};
}

}  // namespace

std::map<NodeId, NodeIds> find_norms(const Graph& graph, const std::vector<NodeIds>& users,
                                     const Accepts& accepted) {
  std::map<NodeId, NodeIds> norms;
  for (const NodeId row : graph.ids()) {
    const auto takes_row = [&](NodeId id) {
      const Node& user = graph[id];
      return user.is<node::Contract>() && user.operands[0] == row && accepted(graph, user);
    };
    if (users[row.number].empty() || !std::ranges::all_of(users[row.number], takes_row)) continue;
    const Shape& length = graph[users[row.number][0]].as<node::Contract>()->extents;
    if (NodeIds nodes = norm_nodes(graph, users, row, length); !nodes.empty())
      norms[row] = std::move(nodes);
  }
  return norms;
}

}  // namespace ingot
