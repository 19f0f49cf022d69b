#include "passes/legalize/split_norms.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "passes/graph/fold.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/walk.h"

namespace ingot {
namespace {

const node::Reduce* as_sum(const Node& node) {
  const auto* how = node.as<node::Reduce>();
  return how && how->op == Op::add && node.dtype == DType::f32 ? how : nullptr;
}

/// The longest run of a row's last coordinates that one block keeps in its registers. It takes
/// `count` positions of `axis`, and all those of later axes.
struct Piece {
  int axis;
  int64_t count = 1;
  int64_t length = 1;

  explicit Piece(const Dims& extents) : axis(static_cast<int>(extents.size())) {
    constexpr int64_t longest = 512;
    do {
      count = std::min(extents[--axis], longest / length);
      while (extents[axis] % count != 0) --count;
      length *= count;
    } while (axis > 0 && count == extents[axis] && 2 * length <= longest);
  }
};

struct Norm {
  NodeId mean;
  /// The sum of squared deviations, and the maps that turn it into a factor.
  NodeIds spread;

  static std::optional<Norm> of(const Graph& graph, const std::vector<NodeIds>& users, NodeId id) {
    const node::Reduce* how = as_sum(graph[id]);
    if (!how || !how->access.guards.empty()) return {};
    const Node& square = graph[graph[id].operands[0]];
    if (!is_map(square, Op::multiply) || square.operands[0] != square.operands[1]) return {};
    const Node& deviation = graph[square.operands[0]];
    if (!is_map(deviation, Op::subtract)) return {};
    const Read mean = trace(graph, {deviation.operands[1], how->access.coordinates});
    const Node& scaled = graph[mean.node];
    if (!is_map(scaled, Op::multiply) || scaled.shape != graph[id].shape ||
        mean.coordinates != axes(scaled.shape))
      return {};
    const Node& total = graph[scaled.operands[0]];

    const std::optional<Scalar> share = as_splat(graph, scaled.operands[1]);
    const auto length = static_cast<double>(element_count(how->extents));
    if (!as_sum(total) || !is_long(total) ||
        !adds_the_same(graph, total, *how, deviation.operands[0]) || !share ||
        std::abs((share->as_double() * length) - 1) > 0x1p-22)
      return {};

    Norm norm{mean.node, {id}};
    const auto is_given = [&](NodeId x) { return x == norm.spread.back() || as_splat(graph, x); };
    while (users[norm.spread.back().number].size() == 1 && !is_output(graph, norm.spread.back())) {
      const NodeId next = users[norm.spread.back().number][0];
      if (!graph[next].is<node::Map>() || graph[next].dtype != DType::f32 ||
          !std::ranges::all_of(graph[next].operands, is_given))
        break;
      norm.spread.push_back(next);
    }
    return norm;
  }

  /// Whether `total` adds the elements of `x` that `how` reads, perhaps as a flattened row.
  static bool adds_the_same(const Graph& graph, const Node& total, const node::Reduce& how,
                            NodeId x) {
    const auto& own = *total.as<node::Reduce>();
    Indices point = axes(domain_of(total));
    if (how.extents != own.extents) {
      if (how.extents != Shape{element_count(own.extents)}) return false;
      const Index position = flatten(std::span(point).subspan(total.rank()), bounds(own.extents));
      point.resize(total.rank());
      point.push_back(position);
    }
    return trace(graph, {x, how.access.at(point).coordinates}) ==
           trace(graph, {total.operands[0], own.access.coordinates});
  }

  /// A row that one block could take is better left to the kernel that normalises it.
  static bool is_long(const Node& sum) {
    const auto& how = *sum.as<node::Reduce>();
    if (!is_static(sum.shape) || !is_static(how.extents) || !how.access.guards.empty())
      return false;
    constexpr int64_t long_image = 1 << 13;
    constexpr int64_t long_line = 1 << 15;
    constexpr int64_t shortest_piece = 32;
    return element_count(how.extents) >= (how.extents.size() > 1 ? long_image : long_line) &&
           Piece(bounds(how.extents)).length >= shortest_piece;
  }
};

/// Two tensors of one shape are made by one kernel, as the halves of a last axis.
class Pair {
 public:
  Pair(Graph& graph, NodeId first, NodeId second) : graph_(graph), shape_(graph[first].shape) {
    Shape both = shape_;
    both.emplace_back(2);
    const auto spread = [&](NodeId half) { return graph.view(half, both, {axes(shape_)}); };
    const NodeId is_second = graph.iota(DType::boolean, both, axes(both).back());
    id_ = graph.keep(graph.map(Op::select, {is_second, spread(second), spread(first)}));
  }

  NodeId half(int which) const {
    Indices at = axes(shape_);
    at.emplace_back(which);
    return graph_.view(id_, shape_, {at});
  }

 private:
  Graph& graph_;
  Shape shape_;
  NodeId id_;
};

struct Moments {
  NodeId mean;
  NodeId squares;  // of the deviations from it
};

NodeId times(Graph& graph, NodeId x, double factor) {
  const Shape shape = graph[x].shape;
  return graph.map(Op::multiply, {x, graph.splat(Scalar::of(DType::f32, factor), shape)});
}

/// Over the axes of `x` that follow those of `rows`. `term` makes a squared deviation a term.
Moments moments_of(Graph& graph, NodeId x, const Shape& rows,
                   const std::function<NodeId(NodeId)>& term) {
  const Shape shape = graph[x].shape;
  const node::Reduce how{
      Op::add, {axes(shape)}, Shape(shape.begin() + std::ssize(rows), shape.end())};
  const NodeId mean =
      times(graph, graph.reduce(x, rows, how), 1 / static_cast<double>(element_count(how.extents)));
  const NodeId deviation = graph.map(Op::subtract, {x, graph.view(mean, shape, {axes(rows)})});
  return {mean, graph.reduce(term(graph.map(Op::multiply, {deviation, deviation})), rows, how)};
}

Moments moments_by_pieces(Graph& graph, NodeId x, const Node& sum) {
  const auto& how = *sum.as<node::Reduce>();
  const Piece piece(bounds(how.extents));
  const int cut = sum.rank() + piece.axis;
  Shape shape = domain_of(sum);
  shape[cut] = shape[cut].constant() / piece.count;
  shape.insert(shape.begin() + cut + 1, piece.count);
  Indices point = axes(shape);
  point[cut] = point[cut] * piece.count + point[cut + 1];
  point.erase(point.begin() + cut + 1);

  const Moments own = moments_of(graph, graph.view(x, shape, how.access.at(point)),
                                 Shape(shape.begin(), shape.begin() + cut + 1), std::identity());
  const Pair pieces(graph, own.mean, own.squares);
  return moments_of(graph, pieces.half(0), sum.shape, [&](NodeId square) {
    return graph.map(Op::add,
                     {times(graph, square, static_cast<double>(piece.length)), pieces.half(1)});
  });
}

}  // namespace

Graph split_long_norms(const Graph& graph) {
  const std::vector<NodeIds> users = users_of(graph);
  std::map<NodeId, Norm> norms;  // by their means
  for (const NodeId id : graph.ids()) {
    if (const std::optional<Norm> norm = Norm::of(graph, users, id))
      norms.emplace(norm->mean, *norm);
  }
  if (norms.empty()) return graph;

  std::map<NodeId, NodeId> factors;  // the new node for the end of each norm's `spread`
  return rewrite(graph, [&](Graph& result, Node node, NodeId id) {
    if (const auto factor = factors.find(id); factor != factors.end()) return factor->second;
    const auto found = norms.find(id);
    if (found == norms.end()) return result.add(std::move(node));
    const NodeIds& spread = found->second.spread;
    const Node sum = result[node.operands[0]];
    auto [mean, factor] = moments_by_pieces(result, sum.operands[0], sum);
    for (const NodeId step : std::span(spread).subspan(1)) {
      Node map = graph[step];
      for (NodeId& operand : map.operands) {
        const std::optional<Scalar> number = as_splat(graph, operand);
        operand = number ? result.splat(*number, map.shape) : factor;
      }
      factor = result.add(std::move(map));
    }
    const Pair both(result, mean, factor);
    factors[spread.back()] = both.half(1);
    return both.half(0);
  });
}

}  // namespace ingot
