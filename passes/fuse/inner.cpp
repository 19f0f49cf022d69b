#include "passes/fuse/inner.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/complexity.h"
#include "passes/graph/fold.h"
#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

/// Each may become an argument of the kernel.
constexpr int most_other_operands = 12;

/// The nodes that `tensor` alone needs, each at one place, back to the first contraction met.
std::map<NodeId, Indices> own_nodes(const Graph& graph, const std::vector<NodeIds>& users,
                                    const Element& tensor) {
  std::map<NodeId, Indices> own;
  std::map<NodeId, std::vector<Indices>> wanted{{tensor.node, {tensor.coordinates}}};
  while (!wanted.empty()) {
    const auto last = wanted.extract(std::prev(wanted.end()));
    const NodeId id = last.key();
    const Indices& at = last.mapped()[0];
    const Node& node = graph[id];
    const auto* view = as_plain_view(node);
    const auto is_own = [&](NodeId user) { return own.contains(user); };
    if (!(view || node.is<node::Map>() || node.is<node::Contract>()) || is_output(graph, id) ||
        (id != tensor.node && !std::ranges::all_of(users[id.number], is_own)) ||
        std::ranges::count(last.mapped(), at) != std::ssize(last.mapped())) {
      continue;
    }
    const std::optional<Access> behind = view ? bounded_at(view->access, at) : Access{at};
    if (!behind) continue;
    own[id] = at;
    if (node.is<node::Contract>()) break;
    for (const NodeId operand : node.operands) wanted[operand].push_back(behind->coordinates);
  }
  return own;
}

}  // namespace

std::optional<Inner> find_inner(const Graph& graph, const std::vector<NodeIds>& users,
                                const Element& tensor) {
  const std::map<NodeId, Indices> own = own_nodes(graph, users, tensor);
  if (own.empty() || !graph[own.begin()->first].is<node::Contract>()) return std::nullopt;
  Inner inner{{own.begin()->first, own.begin()->second}, {own.begin()->first}};
  const auto follows = [&](NodeId id) { return std::ranges::count(inner.nodes, id) > 0; };
  std::set<NodeId> others;
  for (const auto& [id, at] : own) {
    if (std::ranges::none_of(graph[id].operands, follows)) continue;
    inner.nodes.push_back(id);
    for (const NodeId operand : graph[id].operands) {
      if (!follows(operand) && !as_splat(graph, operand)) others.insert(operand);
    }
  }
  return std::ssize(others) <= most_other_operands ? std::optional(inner) : std::nullopt;
}

Element left_operand(const Node& contraction) {
  return {contraction.operands[0], contraction.as<node::Contract>()->left.coordinates};
}

}  // namespace ingot
