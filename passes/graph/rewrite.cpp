#include "passes/graph/rewrite.h"

#include <algorithm>

#include "ir/expressions.h"

namespace ingot {
namespace {

Graph rewrite_live_nodes(const Graph& graph, const Rewriter& rewriter) {
  const std::vector<bool> live = find_live_nodes(graph);
  Graph result;
  NodeIds replacement(graph.size());
  for (const NodeId id : graph.ids()) {
    if (!live[id.number]) continue;
    Node node = graph[id];
    for (NodeId& operand : node.operands) operand = replacement[operand.number];
    result.source = node.source;
    replacement[id.number] = rewriter(result, std::move(node), id);
  }
  result.source.clear();
  for (const auto& [name, id] : graph.inputs)
    result.inputs.push_back({name, replacement[id.number]});
  for (const auto& [name, id] : graph.outputs) result.output(name, replacement[id.number]);
  result.states = graph.states;
  return result;
}

template <class Pointer, class Kind>
std::vector<Pointer> accesses_in(Kind& kind) {
  if (auto* view = std::get_if<node::View>(&kind)) return {&view->access};
  if (auto* reduce = std::get_if<node::Reduce>(&kind)) return {&reduce->access};
  if (auto* gather = std::get_if<node::Gather>(&kind)) return {&gather->access};
  if (auto* contract = std::get_if<node::Contract>(&kind))
    return {&contract->left, &contract->right};
  std::vector<Pointer> all;
  if (auto* attention = std::get_if<node::Attention>(&kind)) {
    for (auto& access : attention->accesses) all.push_back(&access);
  }
  return all;
}

}  // namespace

Graph rewrite(const Graph& graph, const Rewriter& rewriter) {
  const auto unchanged = [](Graph& result, Node node, NodeId) {
    return result.add(std::move(node));
  };
  return rewrite_live_nodes(rewrite_live_nodes(graph, rewriter), unchanged);
}

void rewrite_body(Node& node, const std::function<Graph(const Graph&)>& pass) {
  if (auto* loop = std::get_if<node::Loop>(&node.kind)) {
    loop->body = std::make_shared<Graph>(pass(*loop->body));
  }
}

std::vector<NodeIds> users_of(const Graph& graph) {
  std::vector<NodeIds> users(graph.size());
  for (const NodeId id : graph.ids()) {
    for (const NodeId operand : graph[id].operands) users[operand.number].push_back(id);
  }
  return users;
}

bool is_output(const Graph& graph, NodeId id) {
  return std::ranges::count(graph.outputs, id, &Port::node) > 0;
}

bool is_map(const Node& node, Op op) {
  const auto* map = node.as<node::Map>();
  return map && map->op == op;
}

const node::View* as_plain_view(const Node& node) {
  const auto* view = node.as<node::View>();
  return view && !view->keep && view->access.guards.empty() ? view : nullptr;
}

bool multiplies(const Node& node) {
  return node.is<node::Contract>() || node.is<node::Attention>();
}

bool is_factor(const Node& node, NodeId operand) {
  const size_t factors = std::min<size_t>(node.operands.size(), node::Attention::modifiers);
  return multiplies(node) &&
         std::ranges::count(std::span(node.operands).first(factors), operand) > 0;
}

const Shape& reduced_extents(const Node& node) {
  if (const auto* reduce = node.as<node::Reduce>()) return reduce->extents;
  const auto* attention = node.as<node::Attention>();
  return attention ? attention->extents : node.as<node::Contract>()->extents;
}

Shape domain_of(const Node& node) {
  Shape domain = node.shape;
  if (node.is<node::Reduce>() || multiplies(node))
    std::ranges::copy(reduced_extents(node), std::back_inserter(domain));
  return domain;
}

bool is_reduced(const Node& node, const Index& coordinate) {
  return std::ranges::any_of(coordinate.variables(), [&](const Variable& v) {
    return v.kind == Variable::Kind::axis && v.id >= node.rank();
  });
}

std::vector<Access*> accesses_of(Node& node) { return accesses_in<Access*>(node.kind); }

std::vector<const Access*> accesses_of(const Node& node) {
  return accesses_in<const Access*>(node.kind);
}

}  // namespace ingot
