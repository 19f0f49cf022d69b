#include "passes/graph/slices.h"

#include <algorithm>

#include "ir/expressions.h"
#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

/// A box within a tensor. Its start may depend on symbols and counters.
struct Window {
  Indices start;
  Shape shape;

  static Window whole(const Node& node) { return {Indices(node.rank()), node.shape}; }
  bool operator==(const Window&) const = default;

  void widen(int i, const Node& node) {
    start[i] = 0;
    shape[i] = node.shape[i];
  }

  /// The domain of a node that is cut down to this window: the window, then any reduced extents.
  Shape domain(const Node& node) const {
    Shape all = shape;
    if (node.is<node::Reduce>() || multiplies(node))
      std::ranges::copy(reduced_extents(node), std::back_inserter(all));
    return all;
  }

  /// The node's own coordinates, over that domain.
  Indices point(const Node& node) const {
    Indices all = axes(domain(node));
    for (size_t i = 0; i < start.size(); ++i) all[i] = all[i] + start[i];
    return all;
  }
};

/// Whether each element is computed by itself, from operands at known places.
bool is_pointwise(const Node& node) {
  const auto* view = node.as<node::View>();
  return view ? !view->keep
              : node.is<node::Map>() || node.is<node::Iota>() || node.is<node::Concat>() ||
                    !accesses_of(node).empty();
}

/// Weights keep the access that their packing was chosen for, unless plain ones are cut at a
/// known place.
bool can_cut(const Graph& graph, const Node& node, int i, const Index& start) {
  if (const auto* concat = node.as<node::Concat>()) return i != concat->axis;
  const std::vector<const Access*> accesses = accesses_of(node);
  for (size_t k = 0; k < accesses.size(); ++k) {
    const Node& operand = graph[node.operands[k]];
    const bool is_packed =
        operand.is<node::Dequantize>() ||
        (node.is<node::Contract>() && operand.is<node::Constant>() && !start.is_constant());
    if (is_packed && accesses[k]->uses({Variable::Kind::axis, i})) return false;
  }
  return true;
}

/// What an access over `domain` reads of an operand.
Window window_of(const Access& access, const Shape& domain, const Node& operand) {
  Window window = Window::whole(operand);
  for (int i = 0; access.guards.empty() && i < operand.rank(); ++i) {
    Index start = access.coordinates[i];
    Index count = 1;
    for (const Variable& v : start.variables()) {
      if (v.kind != Variable::Kind::axis || start.stride(v) != 1) continue;
      start = start.substitute(v, 0);
      count = domain[v.id];
      break;
    }
    // The operand may come before the nodes that define a symbol.
    if (!defined_symbols(Indices{start, count}).empty()) continue;
    if (start.uses(Variable::Kind::axis) || start.uses(Variable::Kind::loaded) || start.low() < 0 ||
        (operand.shape[i] - start - count).low() < 0 || 2 * count.high() > operand.shape[i].high())
      continue;
    window.start[i] = start;
    window.shape[i] = count;
  }
  return window;
}

/// What a node that is cut down to `window` needs of operand `k`.
Window needed_of(const Graph& graph, const Node& node, const Window& window, size_t k) {
  const Node& operand = graph[node.operands[k]];
  if (!is_pointwise(node)) return Window::whole(operand);
  if (const auto accesses = accesses_of(node); k < accesses.size())
    return window_of(accesses[k]->at(window.point(node)), window.domain(node), operand);
  Window needed = window;
  if (const auto* concat = node.as<node::Concat>()) needed.widen(concat->axis, operand);
  return needed;
}

std::vector<Window> find_windows(const Graph& graph) {
  std::vector<std::optional<Window>> needed(graph.size());
  for (const Port& port : graph.outputs) needed[port.node.number] = Window::whole(graph[port.node]);
  for (const NodeId id : graph.ids()) {
    if (graph[id].is<node::Define>()) needed[id.number] = Window{};
  }
  std::vector<Window> windows(graph.size());
  for (int id = graph.size(); id-- > 0;) {
    const Node& node = graph[{id}];
    Window& window = windows[id] = needed[id].value_or(Window::whole(node));
    if (!needed[id]) continue;
    for (int i = 0; i < node.rank(); ++i) {
      if (!is_pointwise(node) || !can_cut(graph, node, i, window.start[i])) window.widen(i, node);
    }
    for (size_t k = 0; k < node.operands.size(); ++k) {
      const Window own = needed_of(graph, node, window, k);
      std::optional<Window>& all = needed[node.operands[k].number];
      if (!all) all = own;
      for (int i = 0; i < std::ssize(own.shape); ++i) {
        if (own.start[i] != all->start[i] || own.shape[i] != all->shape[i])
          all->widen(i, graph[node.operands[k]]);
      }
    }
  }
  return windows;
}

Indices less(Indices coordinates, const Indices& start) {
  for (size_t i = 0; i < start.size(); ++i) coordinates[i] = coordinates[i] - start[i];
  return coordinates;
}

}  // namespace

Graph push_slices(const Graph& graph) {
  const std::vector<Window> windows = find_windows(graph);
  return rewrite(graph, [&](Graph& result, Node node, NodeId id) {
    rewrite_body(node, push_slices);
    if (!is_pointwise(node)) return result.add(std::move(node));
    const Node& old = graph[id];
    const Window& window = windows[id.number];
    const std::vector<Access*> accesses = accesses_of(node);
    for (size_t k = 0; k < node.operands.size(); ++k) {
      const Window& given = windows[old.operands[k].number];
      if (k < accesses.size()) {
        *accesses[k] = accesses[k]->at(window.point(old));
        accesses[k]->coordinates = less(accesses[k]->coordinates, given.start);
      } else if (const Window needed = needed_of(graph, old, window, k); needed != given) {
        const Indices place = less(axes(needed.shape), less(given.start, needed.start));
        node.operands[k] = result.view(node.operands[k], needed.shape, {place});
      }
    }
    if (auto* iota = std::get_if<node::Iota>(&node.kind))
      iota->value = iota->value.substitute(Variable::Kind::axis, window.point(old));
    node.shape = window.shape;
    return result.add(std::move(node));
  });
}

}  // namespace ingot
