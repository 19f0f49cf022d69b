#include "ir/constants.h"

#include <algorithm>
#include <map>

#include "ir/evaluate.h"
#include "ir/expressions.h"

namespace ingot {

std::vector<std::optional<double>> find_stored_sizes(const Graph& graph) {
  std::vector<std::optional<double>> sizes(graph.size());
  const auto is_known = [&](NodeId id) { return sizes[id.number].has_value(); };
  const auto varies = [](const Index& index) {
    return index.uses(Variable::Kind::symbol) || index.uses(Variable::Kind::counter);
  };
  for (const NodeId id : graph.ids()) {
    const Node& node = graph[id];
    if (node.is<node::Input>() || node.is<node::Loop>() ||
        !std::ranges::all_of(node.operands, is_known) ||
        std::ranges::any_of(expressions(node), varies)) {
      continue;
    }
    const auto* constant = node.as<node::Constant>();
    double total = constant ? static_cast<double>(constant->value.stored_size()) : 0;
    for (const NodeId operand : node.operands) total += sizes[operand.number].value_or(0);
    sizes[id.number] = total;
  }
  return sizes;
}

NodeId copy_constant(const Graph& from, NodeId root, Graph& to) {
  std::map<NodeId, NodeId> copies{{root, {}}};
  for (auto entry = copies.rbegin(); entry != copies.rend(); ++entry) {
    for (const NodeId operand : from[entry->first].operands) copies.try_emplace(operand);
  }
  for (auto& [id, copy] : copies) {
    Node node = from[id];
    for (NodeId& operand : node.operands) operand = copies.at(operand);
    copy = to.add(std::move(node));
  }
  return copies.at(root);
}

Tensor value_of(const Graph& graph, NodeId root) {
  Graph alone;
  alone.output("value", copy_constant(graph, root, alone));
  return evaluate(alone, {})[0];
}

}  // namespace ingot
