#include "ir/expressions.h"

#include <map>

namespace ingot {

Indices expressions(const Node& node) {
  Indices all = node.shape;
  const auto add = [&](const Indices& more) { all.insert(all.end(), more.begin(), more.end()); };
  const auto add_access = [&](const Access& access) {
    add(access.coordinates);
    add(access.guards);
  };
  if (const auto* iota = node.as<node::Iota>()) all.push_back(iota->value);
  if (const auto* view = node.as<node::View>()) add_access(view->access);
  if (const auto* gather = node.as<node::Gather>()) add_access(gather->access);
  if (const auto* scatter = node.as<node::Scatter>()) add_access(scatter->access);
  if (const auto* reduce = node.as<node::Reduce>()) {
    add_access(reduce->access);
    add(reduce->extents);
  }
  if (const auto* contract = node.as<node::Contract>()) {
    add_access(contract->left);
    add_access(contract->right);
    add(contract->extents);
  }
  if (const auto* attention = node.as<node::Attention>()) {
    for (const Access& access : attention->accesses) add_access(access);
    add(attention->extents);
  }
  if (const auto* loop = node.as<node::Loop>()) {
    all.push_back(loop->trips);
    for (const NodeId id : loop->body->ids()) add(expressions((*loop->body)[id]));
  }
  return all;
}

std::set<int> defined_symbols(const Indices& indices) {
  std::set<int> symbols;
  for (const Index& index : indices) {
    if (!index.uses(Variable::Kind::symbol)) continue;
    for (const Variable& variable : index.variables()) {
      if (variable.is_defined()) symbols.insert(variable.id);
    }
  }
  return symbols;
}

std::set<int> defined_symbols(const Node& node) {
  const auto* loop = node.as<node::Loop>();
  if (!loop) return defined_symbols(expressions(node));
  std::set<int> symbols = defined_symbols(Indices{loop->trips});
  for (int i = loop->body->size(); i-- > 0;) {
    const Node& inner = (*loop->body)[{i}];
    symbols.merge(defined_symbols(inner));
    if (const auto* define = inner.as<node::Define>()) symbols.erase(define->symbol.id);
  }
  return symbols;
}

std::vector<NodeIds> dependencies_of(const Graph& graph) {
  std::vector<NodeIds> all;
  std::map<int, NodeId> definitions;
  for (const NodeId id : graph.ids()) {
    const Node& node = graph[id];
    NodeIds& own = all.emplace_back(node.operands);
    for (const int symbol : definitions.empty() ? std::set<int>() : defined_symbols(node)) {
      if (const auto found = definitions.find(symbol); found != definitions.end())
        own.push_back(found->second);
    }
    if (const auto* define = node.as<node::Define>()) definitions[define->symbol.id] = id;
  }
  return all;
}

std::vector<bool> find_live_nodes(const Graph& graph) {
  const std::vector<NodeIds> dependencies = dependencies_of(graph);
  std::vector<bool> live(graph.size());
  for (const Port& port : graph.inputs) live[port.node.number] = true;
  for (const Port& port : graph.outputs) live[port.node.number] = true;
  for (int i = graph.size(); i-- > 0;) {
    if (!live[i]) continue;
    for (const NodeId needed : dependencies[i]) live[needed.number] = true;
  }
  return live;
}

}  // namespace ingot
