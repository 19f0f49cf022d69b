#include "passes/fuse/group.h"

#include <algorithm>

namespace ingot {
namespace {

bool are_disjoint(const Indices& a, const Indices& b) {
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i].high() < b[i].low() || b[i].high() < a[i].low()) return true;
  }
  return false;
}

}  // namespace

Group Group::copy_of(const Graph& graph, NodeId stored) {
  const Shape& shape = graph[stored].shape;
  return {.root = stored, .domain = shape, .place = axes(shape), .reads = {{stored, axes(shape)}}};
}

bool Group::computes(NodeId node) const {
  return std::binary_search(members.begin(), members.end(), node);
}

bool Group::can_overwrite(NodeId tensor) const {
  return std::ranges::all_of(reads, [&](const Element& read) {
    return read.node != tensor || (!read.within && read.coordinates == place);
  });
}

std::vector<int> independent_axes(const Group& scatter) {
  std::vector<int> found;
  for (int i = 0; i < std::ssize(scatter.domain); ++i) {
    const Variable own{Variable::Kind::axis, i};
    const auto tells_apart = [&](const Index& coordinate) {
      const Index rest = coordinate.substitute(own, 0);
      return coordinate.stride(own).value_or(0) != 0 && !rest.uses(Variable::Kind::axis) &&
             !rest.uses(Variable::Kind::loaded);
    };
    if (scatter.domain[i].high() <= 1 || std::ranges::any_of(scatter.place, tells_apart))
      found.push_back(i);
  }
  return found;
}

bool reads_own_writes(const Graph& graph, const Group& group) {
  const Node& root = graph[group.root];
  if (!root.is<node::Scatter>()) return false;
  const bool writes_once = independent_axes(group).size() == group.domain.size();
  return std::ranges::any_of(group.reads, [&](const Element& read) {
    return read.node == root.operands[0] && !are_disjoint(read.coordinates, group.place) &&
           !(writes_once && root.operands.size() == 2 && read.coordinates == group.place);
  });
}

}  // namespace ingot
