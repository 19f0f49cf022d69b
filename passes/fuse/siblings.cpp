#include "passes/fuse/siblings.h"

#include <algorithm>

#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

/// How many groups a product may move past.
constexpr int64_t farthest_move = 8;

/// A scatter stays after the readers of what it updates, so that it can work in place.
bool must_follow(const Graph& graph, const Group& first, const Group& later) {
  const Node& root = graph[later.root];
  const bool updates = root.is<node::Scatter>();
  return graph[first.root].is<node::Loop>() || graph[first.root].is<node::Define>() ||
         later.reads_from(first.root) ||
         (updates && (root.operands[0] == first.root || first.reads_from(root.operands[0])));
}

const Node* product_of(const Graph& graph, const Group& group) {
  const bool has_one = !group.reductions.empty() && multiplies(graph[group.reductions[0].node]);
  return has_one ? &graph[group.reductions[0].node] : nullptr;
}

}  // namespace

bool are_siblings(const Graph& graph, const Group& first, const Group& later) {
  if (first.members.empty() || later.members.empty() || must_follow(graph, first, later))
    return false;
  const Node* a = product_of(graph, first);
  const Node* b = product_of(graph, later);
  if (!a || !b) return !a && !b;
  const auto* x = a->as<node::Contract>();
  const auto* y = b->as<node::Contract>();
  return x && y && a->operands[0] == b->operands[0] && x->extents == y->extents;
}

std::vector<Group> gather_siblings(const Graph& graph, std::vector<Group> groups) {
  for (auto first = groups.begin(); first != groups.end(); ++first) {
    if (!product_of(graph, *first)) continue;
    const auto end = first + std::min(farthest_move + 2, groups.end() - first);
    const auto later = std::find_if(
        first + 1, end, [&](const Group& group) { return are_siblings(graph, *first, group); });
    const auto holds_it_back = [&](const Group& group) {
      return must_follow(graph, group, *later);
    };
    if (later != end && std::none_of(first + 1, later, holds_it_back))
      std::rotate(first + 1, later, later + 1);
  }
  return groups;
}

}  // namespace ingot
