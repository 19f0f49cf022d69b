#include "passes/legalize/split.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

constexpr int64_t tile = 128;
/// Up to here, the further launches would cost more than they save.
constexpr int64_t longest_whole_row = 4 * tile;

/// A shape or coordinates, with one axis replaced by any number of others.
Indices replaced(Indices all, int axis, const Indices& parts) {
  all.insert(all.erase(all.begin() + axis), parts.begin(), parts.end());
  return all;
}

/// The same for the axis and the one after it.
Indices joined(Indices all, int axis, const Indices& parts) {
  all.erase(all.begin() + axis);
  return replaced(std::move(all), axis, parts);
}

/// Cuts an axis into whole tiles.
NodeId in_tiles(Graph& graph, NodeId x, int axis, Scalar fill) {
  const Shape from = graph[x].shape;
  const Shape shape = replaced(from, axis, {ceil_div(from[axis], tile), tile});
  const Indices at = axes(shape);
  return graph.view(x, shape,
                    Access::padded(joined(at, axis, {at[axis] * tile + at[axis + 1]}), from, fill));
}

NodeId add_scan(Graph& graph, NodeId x, int axis) {
  const Shape shape = graph[x].shape;
  if (shape[axis].high() <= longest_whole_row) return graph.scan(x, Op::add, axis);
  const Scalar zero{graph[x].dtype, 0};
  const NodeId within = graph.scan(in_tiles(graph, x, axis, zero), Op::add, axis + 1);
  const Shape tiled = graph[within].shape;
  const Shape tiles = replaced(tiled, axis + 1, {});
  const Indices each = axes(tiles);
  const NodeId before = graph.view(
      within, tiles, Access::padded(replaced(each, axis, {each[axis] - 1, tile - 1}), tiled, zero));
  const Indices at = axes(shape);
  const Index number = at[axis] / tile;
  return graph.map(
      Op::add, {graph.view(within, shape, {replaced(at, axis, {number, at[axis] % tile})}),
                graph.view(add_scan(graph, before, axis), shape, {replaced(at, axis, {number})})});
}

/// A merge sort of positions. Each element of a merged run finds its own source by binary search,
/// as in Merge Path, so a round is elementwise work. Runs never grow beyond the count that is
/// wanted.
class MergeSort {
 public:
  MergeSort(Graph& graph, const Node& sort)
      : graph_(graph), result_(sort.shape), how_(*sort.as<node::Sort>()), axis_(how_.axis) {
    NodeId x = sort.operands[0];
    if (is_storage_only(graph[x].dtype))
      x = graph.convert(x, is_float(graph[x].dtype) ? DType::f32 : DType::i32);
    const DType dtype = graph[x].dtype;
    last_ = how_.descending   ? identity(Op::max, dtype)
            : is_float(dtype) ? Scalar::of(dtype, NAN)
                              : identity(Op::min, dtype);
    // Padding has the last value and the last positions, so it follows every real element.
    const Shape from = graph[x].shape;
    tiles_ = max(ceil_div(from[axis_], tile), 1);
    padding_ = tiles_.high() * tile;
    const Shape padded = replaced(from, axis_, {padding_ + 1});
    values_ = graph.view(x, padded, Access::padded(axes(padded), from, last_));
  }

  NodeId run() {
    shape_ = replaced(result_, axis_, {tiles_, tile});
    const Indices at = axes(shape_);
    const NodeId tiles =
        graph_.view(values_, shape_, {joined(at, axis_, {at[axis_] * tile + at[axis_ + 1]})});
    shape_[axis_ + 1] = std::min(tile, result_[axis_].high());
    const NodeId order = graph_.sort(tiles, axis_ + 1, how_.descending, shape_[axis_ + 1]);
    NodeId runs = map(Op::add, {graph_.convert(order, DType::i32), number(at[axis_] * tile)});
    while (shape_[axis_].high() > 1) runs = merge_pairs(runs);
    const Indices place = axes(result_);
    return graph_.convert(graph_.view(runs, result_, {replaced(place, axis_, {0, place[axis_]})}),
                          DType::i64);
  }

 private:
  NodeId map(Op op, NodeIds operands) { return graph_.map(op, std::move(operands)); }
  NodeId number(const Index& index) { return graph_.iota(DType::i32, shape_, index); }

  /// Whether the element at position `x` may stay before that at `y`.
  NodeId are_in_order(NodeId x, NodeId y) {
    const Access access{joined(axes(shape_), axis_, {loaded(0, padding_ + 1)})};
    x = graph_.gather(values_, {x}, shape_, access);
    y = graph_.gather(values_, {y}, shape_, access);
    if (how_.descending) std::swap(x, y);
    const NodeId ascends = map(Op::less_equal, {x, y});
    if (!is_float(last_.dtype)) return ascends;
    return map(Op::bit_or, {ascends, map(Op::bit_not, {map(Op::equal, {y, y})})});
  }

  NodeId merge_pairs(NodeId runs) {
    const Shape from = shape_;
    const int64_t length = from[axis_ + 1].high();
    shape_[axis_] = ceil_div(from[axis_], 2);
    shape_[axis_ + 1] = min(std::min(2 * length, result_[axis_].high()), tiles_ * tile);
    const Indices at = axes(shape_);
    const Index& place = at[axis_ + 1];
    // An odd run at the end is merged with padding, and a short one continues in it.
    const auto element = [&](int side, NodeId i) {
      return graph_.gather(
          runs, {i}, shape_,
          Access::padded(joined(at, axis_, {at[axis_] * 2 + side, loaded(0, length)}), from,
                         Scalar::of_integer(DType::i32, padding_)));
    };
    // How many of the elements before this place come from the left run.
    NodeId left = number(max(place - length, 0));
    const NodeId most = number(min(place, length));
    for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(length)); step > 0; step /= 2) {
      const NodeId last = map(Op::add, {left, number(step - 1)});
      const NodeId rival = map(Op::subtract, {number(place - 1), last});
      const NodeId fits = map(Op::bit_and, {map(Op::less, {last, most}),
                                            are_in_order(element(0, last), element(1, rival))});
      left = map(Op::select, {fits, map(Op::add, {left, number(step)}), left});
    }
    const NodeId right = map(Op::subtract, {number(place), left});
    const NodeId x = element(0, left);
    const NodeId y = element(1, right);
    const NodeId wins =
        map(Op::bit_or, {map(Op::less_equal, {number(length), right}), are_in_order(x, y)});
    return map(Op::select, {map(Op::bit_and, {map(Op::less, {left, number(length)}), wins}), x, y});
  }

  Graph& graph_;
  Shape result_;
  node::Sort how_;
  int axis_;
  Scalar last_;
  Index tiles_;
  int64_t padding_;  // a position that holds `last_`, after all the tiles
  NodeId values_;
  Shape shape_;  // of this round: the axis is replaced by the runs and their length
};

}  // namespace

Graph split_long_rows(const Graph& graph) {
  return rewrite(graph, [](Graph& result, Node node, NodeId) {
    rewrite_body(node, split_long_rows);
    const auto* sort = node.as<node::Sort>();
    if (sort && result[node.operands[0]].shape[sort->axis].high() > longest_whole_row)
      return MergeSort(result, node).run();
    const auto* scan = node.as<node::Scan>();
    if (scan && scan->op == Op::add && is_integer(node.dtype))
      return add_scan(result, node.operands[0], scan->axis);
    return result.add(std::move(node));
  });
}

}  // namespace ingot
