#include "passes/graph/requantization.h"

#include <algorithm>
#include <cmath>

#include "passes/graph/fold.h"
#include "passes/graph/rewrite.h"

namespace ingot {

NodeId rounding_of_quantize(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (!is_map(node, Op::convert) || !is_integer(node.dtype) || is_storage_only(node.dtype) ||
      bits(node.dtype) > 16 || node.source.empty()) {
    return {};
  }
  id = node.operands[0];
  if (is_map(graph[id], Op::add)) id = graph[id].operands[0];
  return is_map(graph[id], Op::round) && graph[id].source == node.source ? id : NodeId{};
}

bool has_quantize(const Graph& graph) {
  return std::ranges::any_of(graph.ids(), [&](NodeId id) {
    const auto* loop = graph[id].as<node::Loop>();
    return loop ? has_quantize(*loop->body) : static_cast<bool>(rounding_of_quantize(graph, id));
  });
}

RequantizationMatcher::RequantizationMatcher(const Graph& graph, NodeTest is_visible)
    : graph_(graph), is_visible_(std::move(is_visible)), users_(users_of(graph)) {}

Requantization RequantizationMatcher::match(NodeId rounding) const {
  Requantization found{rounding};
  const NodeId sum = only_user(rounding, Op::add);
  if (const std::optional<double> zero = second_operand(sum);
      zero && *zero == std::floor(*zero) && std::abs(*zero) <= UINT16_MAX) {
    found = {sum, static_cast<int64_t>(*zero)};
  }
  found.has_relu =
      second_operand(only_user(found.result, Op::max)) >= static_cast<double>(found.zero_point);
  return found;
}

NodeId RequantizationMatcher::only_user(NodeId id, Op op) const {
  const NodeIds& users = users_[id.number];
  if (users.size() != 1 || is_output(graph_, id) || (is_visible_ && !is_visible_(users[0])))
    return {};
  const Node& user = graph_[users[0]];
  return is_map(user, op) && user.operands[0] == id ? users[0] : NodeId{};
}

std::optional<double> RequantizationMatcher::second_operand(NodeId id) const {
  const auto splat = id ? as_splat(graph_, graph_[id].operands[1]) : std::nullopt;
  return splat ? std::optional(splat->as_double()) : std::nullopt;
}

}  // namespace ingot
