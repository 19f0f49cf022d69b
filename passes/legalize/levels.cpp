#include "passes/legalize/levels.h"

#include <algorithm>

#include "ir/expressions.h"
#include "passes/graph/rewrite.h"

namespace ingot {

Graph order_by_level(const Graph& graph) {
  std::vector<int> levels(graph.size());
  const std::vector<NodeIds> dependencies = dependencies_of(graph);
  NodeIds order = graph.ids();
  for (const NodeId id : order) {
    const Node& node = graph[id];
    int& level = levels[id.number];
    for (const NodeId needed : dependencies[id.number])
      level = std::max(level, levels[needed.number]);
    if (node.is<node::Contract>() || node.is<node::Reduce>()) ++level;
  }
  std::ranges::sort(order, {}, [&](NodeId id) { return std::pair(levels[id.number], id.number); });

  Graph result;
  NodeIds moved(graph.size());
  for (const NodeId id : order) {
    Node node = graph[id];
    for (NodeId& operand : node.operands) operand = moved[operand.number];
    rewrite_body(node, order_by_level);
    moved[id.number] = result.add(std::move(node));
  }
  for (const auto& [name, id] : graph.inputs) result.inputs.push_back({name, moved[id.number]});
  for (const auto& [name, id] : graph.outputs) result.output(name, moved[id.number]);
  result.states = graph.states;
  return result;
}

}  // namespace ingot
