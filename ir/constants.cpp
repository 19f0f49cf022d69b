#include "ir/constants.h"

#include <algorithm>
#include <map>

#include "ir/evaluate.h"
#include "ir/expressions.h"

namespace ingot {
namespace {

/// The positions from `first` to below `end` along each axis.
struct Box {
  Dims first;
  Dims end;

  static Box all_of(const Node& node) { return {Dims(node.rank(), 0), bounds(node.shape)}; }

  Dims shape() const {
    Dims sizes;
    for (size_t i = 0; i < first.size(); ++i)
      sizes.push_back(std::max<int64_t>(end[i] - first[i], 0));
    return sizes;
  }
  int64_t size() const { return element_count(shape()); }
  /// Over the axes of the box itself.
  Indices points() const {
    Indices all = axes(to_shape(shape()));
    for (size_t i = 0; i < all.size(); ++i) all[i] = all[i] + first[i];
    return all;
  }
  Access within(Access access) const {
    for (size_t i = 0; i < first.size(); ++i)
      access.coordinates[i] = access.coordinates[i] - first[i];
    return access;
  }
  void include(const Box& other) {
    for (size_t i = 0; i < first.size(); ++i) {
      first[i] = std::min(first[i], other.first[i]);
      end[i] = std::max(end[i], other.end[i]);
    }
  }
};

const Access* access_of(const Node& node) {
  if (const auto* view = node.as<node::View>()) return &view->access;
  const auto* gather = node.as<node::Gather>();
  return gather ? &gather->access : nullptr;
}

bool is_divisible(const Node& node) {
  return access_of(node) || node.is<node::Map>() || node.is<node::Concat>() ||
         node.is<node::Iota>();
}

/// What a part of a node needs of each operand. It may be nothing.
std::vector<Box> operand_boxes(const Graph& graph, const Node& node, const Box& box) {
  std::vector<Box> boxes;
  int64_t start = 0;
  for (const NodeId operand : node.operands) {
    Box needed = box;
    if (const Access* access = access_of(node); access && boxes.empty()) {
      needed = {};
      for (const Index& coordinate : access->at(box.points()).coordinates) {
        needed.first.push_back(coordinate.low());
        needed.end.push_back(coordinate.high() + 1);
      }
    } else if (const auto* concat = node.as<node::Concat>()) {
      needed.first[concat->axis] -= start;
      needed.end[concat->axis] -= start;
      start += graph[operand].shape[concat->axis].constant();
    }
    const Box all = Box::all_of(graph[operand]);
    if (!is_divisible(node)) needed = all;
    for (size_t i = 0; i < all.end.size(); ++i) {
      needed.first[i] = std::max<int64_t>(needed.first[i], 0);
      needed.end[i] = std::min(needed.end[i], all.end[i]);
    }
    boxes.push_back(std::move(needed));
  }
  return boxes;
}

/// The part to compute of each node that some columns of a matrix need.
std::map<NodeId, Box> find_boxes(const Graph& graph, NodeId matrix, int64_t first, int64_t count) {
  std::map<NodeId, Box> boxes{
      {matrix, {{0, first}, {graph[matrix].shape[0].constant(), first + count}}}};
  for (auto entry = boxes.rbegin(); entry != boxes.rend(); ++entry) {
    const Node& node = graph[entry->first];
    if (!is_divisible(node)) entry->second = Box::all_of(node);
    auto operand = node.operands.begin();
    for (const Box& needed : operand_boxes(graph, node, entry->second)) {
      if (needed.size() > 0) boxes.try_emplace(*operand, needed).first->second.include(needed);
      ++operand;
    }
  }
  return boxes;
}

/// A node that gives a part of another, from the part of its first operand that starts at `origin`.
Node cropped(Node node, const Box& box, const Box& origin) {
  node.shape = to_shape(box.shape());
  if (auto* view = std::get_if<node::View>(&node.kind))
    view->access = origin.within(view->access.at(box.points()));
  if (auto* gather = std::get_if<node::Gather>(&node.kind))
    gather->access = origin.within(gather->access.at(box.points()));
  if (auto* iota = std::get_if<node::Iota>(&node.kind))
    iota->value = iota->value.substitute(Variable::Kind::axis, box.points());
  return node;
}

}  // namespace

std::vector<std::optional<double>> find_stored_sizes(const Graph& graph) {
  std::vector<std::optional<double>> sizes(graph.size());
  const auto is_known = [&](NodeId id) { return sizes[id.number].has_value(); };
  const auto varies = [](const Index& index) {
    return index.uses(Variable::Kind::symbol) || index.uses(Variable::Kind::counter);
  };
  for (const NodeId id : graph.ids()) {
    const Node& node = graph[id];
    if (node.is<node::Input>() || node.is<node::Loop>() || node.is<node::Define>() ||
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

Tensor columns_of(const Graph& graph, NodeId matrix, int64_t first, int64_t count) {
  const std::map<NodeId, Box> boxes = find_boxes(graph, matrix, first, count);
  std::map<NodeId, Tensor> values;
  const auto part_of = [&](NodeId id, const Box& box) {
    if (box.size() == 0) return TensorBuffer(graph[id].dtype, box.shape()).tensor();
    return view(values.at(id), box.shape(), boxes.at(id).within({box.points()}));
  };
  for (const auto& [id, box] : boxes) {
    const Node& node = graph[id];
    const std::vector<Box> needed = operand_boxes(graph, node, box);
    std::vector<Tensor> operands;
    for (size_t i = 0; i < needed.size(); ++i)
      operands.push_back(part_of(node.operands[i], needed[i]));
    values[id] = evaluate(cropped(node, box, needed.empty() ? box : needed[0]), operands);
  }
  return part_of(matrix, {{0, first}, {graph[matrix].shape[0].constant(), first + count}});
}

int64_t columns_per_piece(const Graph& graph, NodeId matrix) {
  constexpr int64_t piece_elements = 1 << 18;
  // So that pieces begin where groups of columns do.
  constexpr int64_t multiple = 64;
  const Dims size = bounds(graph[matrix].shape);
  const int64_t columns = round_up(ceil_div(piece_elements, size[0]), multiple);
  if (columns >= size[1]) return size[1];
  const auto work = [&](int64_t count) {
    int64_t elements = 0;
    for (const auto& [id, box] : find_boxes(graph, matrix, 0, count)) {
      if (!graph[id].is<node::Constant>() && !graph[id].is<node::View>()) elements += box.size();
    }
    return elements;
  };
  constexpr int64_t most_repetitions = 4;
  const bool divides = work(columns) * (size[1] / columns) <= most_repetitions * work(size[1]);
  return divides ? columns : size[1];
}

void for_each_piece(const Graph& graph, NodeId matrix,
                    const std::function<bool(const Tensor&)>& goes_on) {
  const int64_t columns = graph[matrix].shape[1].constant();
  const int64_t each = columns_per_piece(graph, matrix);
  for (int64_t first = 0; first < columns; first += each) {
    if (!goes_on(columns_of(graph, matrix, first, std::min(each, columns - first)))) return;
  }
}

}  // namespace ingot
