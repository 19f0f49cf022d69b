#include "passes/legalize/fixed_point_softmax.h"

#include <algorithm>
#include <array>
#include <numbers>

#include "passes/graph/fold.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/walk.h"

namespace ingot {
namespace {

constexpr int fraction_bits = 15;
constexpr double one = 1 << fraction_bits;

/// If each element that is read is `op` over its own row of `operand`, the axes of those rows.
std::optional<std::vector<int>> row_axes(const Graph& graph, const Read& read, Op op,
                                         NodeId operand) {
  const Node& node = graph[read.node];
  const auto* reduce = node.as<node::Reduce>();
  if (!reduce || reduce->op != op || node.operands[0] != operand ||
      !reduce->access.guards.empty() || !is_static(reduce->extents)) {
    return {};
  }
  const Shape& shape = graph[operand].shape;
  const Indices own = axes(shape);
  const Indices reduced = axes(reduce->extents, std::ssize(shape));
  Indices point = read.coordinates;
  point.insert(point.end(), reduced.begin(), reduced.end());
  const Indices coordinates = reduce->access.at(point).coordinates;
  std::vector<int> found;
  Shape extents;
  for (int i = 0; i < std::ssize(shape); ++i) {
    if (coordinates[i] == own[i]) continue;
    if (found.size() == reduced.size() || coordinates[i] != reduced[found.size()]) return {};
    found.push_back(i);
    extents.push_back(shape[i]);
  }
  return extents == reduce->extents ? std::optional(found) : std::nullopt;
}

/// The same shape, with `op` over each element's row.
NodeId over_rows(Graph& graph, Op op, NodeId x, const std::vector<int>& row,
                 const std::function<NodeId(NodeId)>& then) {
  const Shape shape = graph[x].shape;
  Shape rows = shape;
  node::Reduce how{op, {axes(shape)}};
  for (const int i : row) {
    rows[i] = 1;
    how.access.coordinates[i] = axis(static_cast<int>(shape.size() + how.extents.size()), shape[i]);
    how.extents.push_back(shape[i]);
  }
  return graph.view(then(graph.reduce(x, rows, how)), shape, {axes(rows)});
}

/// 2^(top - x / `one`) for x >= 0. It is within 1.6e-4 of itself, before the last shift truncates.
NodeId negative_power(Graph& graph, FixedPointWriter& w, NodeId x, int top) {
  // 2^-f on [0, 1], from the highest power down.
  constexpr std::array polynomial{225, -1745, 7847, -22710, 32768};
  const NodeId fraction = w.apply(Op::bit_and, x, one - 1);
  NodeId sum = Coefficients(polynomial[0]).add_to(graph, graph[x].shape);
  for (const int coefficient : std::span(polynomial).subspan(1)) {
    const NodeId product = graph.map(Op::multiply, {sum, fraction});
    sum = w.apply(Op::shift_right, w.apply(Op::add, product, (coefficient + 0.5) * one),
                  fraction_bits);
  }
  const NodeId whole = w.apply(Op::min, w.apply(Op::shift_right, x, fraction_bits), 31);
  return graph.map(Op::shift_right, {w.apply(Op::shift_left, sum, top - fraction_bits), whole});
}

}  // namespace

std::optional<Softmax> match_softmax(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (!is_map(node, Op::multiply) || !is_map(graph[node.operands[0]], Op::exp)) return {};
  const NodeId powers = node.operands[0];
  const Node& difference = graph[graph[powers].operands[0]];
  const Read inverse = trace(graph, {node.operands[1], axes(node.shape)});
  const Node& quotient = graph[inverse.node];
  if (!is_map(difference, Op::subtract) || !is_map(quotient, Op::divide) ||
      as_splat(graph, quotient.operands[0]) != Scalar::of(node.dtype, 1)) {
    return {};
  }
  const NodeId logits = difference.operands[0];
  const Read largest = trace(graph, {difference.operands[1], axes(node.shape)});
  const Read total = trace(graph, {quotient.operands[1], inverse.coordinates});
  const std::optional<std::vector<int>> row = row_axes(graph, largest, Op::max, logits);
  if (!row || row != row_axes(graph, total, Op::add, powers)) return {};
  return Softmax{logits, *row};
}

std::optional<Affine> add_softmax(Graph& graph, const Softmax& softmax, const Affine& logits) {
  const Shape shape = graph[logits.terms[0].values].shape;
  double count = 1;
  for (const int i : softmax.axes) count *= static_cast<double>(shape[i].constant());
  // A row's powers, of at most 2^top each, add up within a word.
  const int top = 30 - static_cast<int>(std::ceil(std::log2(count)));
  const double unit = std::numbers::ln2 / one;
  if (top < fraction_bits || logits.bound().greatest() / unit > 0x1p29) return {};

  FixedPointWriter w(graph, shape);
  const Affine fixed = w.in_units(logits, unit);
  const NodeId x = fixed.terms[0].values;
  const NodeId largest = over_rows(graph, Op::max, x, softmax.axes, std::identity());
  const NodeId powers = negative_power(graph, w, graph.map(Op::subtract, {largest, x}), top);
  const NodeId inverses = over_rows(graph, Op::add, powers, softmax.axes, [&](NodeId total) {
    const Shape rows = graph[total].shape;
    total = FixedPointWriter(graph, rows).apply(Op::shift_right, total, top - fraction_bits);
    return graph.map(Op::divide, {Coefficients(one * one).add_to(graph, rows), total});
  });
  const NodeId shares =
      graph.map(Op::multiply, {w.apply(Op::shift_right, powers, top - fraction_bits), inverses});
  // If each power is out by some share of itself, a probability moves by at most half of that.
  const double error =
      ((fixed.error.greatest() + 1.6e-4) / 2) + std::ldexp(count, -top) + (2 / one);
  return Affine{.terms = {{w.apply(Op::shift_right, shares, 10), 0x1p20, 0x1p-20}}, .error = error};
}

}  // namespace ingot
