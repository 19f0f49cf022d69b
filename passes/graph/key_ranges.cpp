// A row's mask is its logits for scores of zero. A key is hidden if its mask lies so far below the
// row's greatest that no score can lift its weight above zero. So a row that a mask hides wholly
// keeps all its keys, and gives what the model says for it.
#include <algorithm>

#include "ir/attention.h"
#include "passes/graph/attention.h"
#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

/// With fewer keys there are too few tiles to skip.
constexpr int64_t least_keys = 256;

/// Scores that differ by this much have rounding errors above 1, and so no meaningful softmax.
double hiding_gap(Precision precision) { return precision == Precision::exact ? 1e8 : 3e4; }

/// Whether the modifiers only shift or replace a score, and cannot magnify it.
bool only_masks(const Graph& score_mod) {
  return std::ranges::all_of(score_mod.ids(), [&](NodeId id) {
    const Node& node = score_mod[id];
    const auto* map = node.as<node::Map>();
    if (!map) return true;
    const auto is_constant = [&](int i) {
      return score_mod[node.operands[i]].is<node::Constant>();
    };
    switch (map->op) {
      case Op::add:
      case Op::subtract:
      case Op::min:
      case Op::max:
      case Op::tanh:
      case Op::select: return true;
      case Op::convert: return is_float(node.dtype);
      case Op::multiply: return is_constant(0) || is_constant(1);
      case Op::divide: return is_constant(1);
      default: return false;
    }
  });
}

/// The rows of a mask: the axes of an attention that its modifiers vary along.
struct Rows {
  explicit Rows(const Node& attention) : point(attention.rank()) {
    const auto& how = *attention.as<node::Attention>();
    const auto modifiers = std::span(how.accesses).subspan(node::Attention::modifiers);
    for (int i = 0; i < attention.rank(); ++i) {
      const auto varies = [&](const Access& a) { return a.uses({Variable::Kind::axis, i}); };
      if (std::ranges::none_of(modifiers, varies)) continue;
      point[i] = axis(static_cast<int>(shape.size()), attention.shape[i]);
      place.push_back(axis(i, attention.shape[i]));
      shape.push_back(attention.shape[i]);
    }
  }

  Shape by(const Index& last) const {
    Shape all = shape;
    all.push_back(last);
    return all;
  }

  Shape shape;
  Indices place;  // a row's coordinates, over the attention's axes
  Indices point;  // the way back
};

NodeId add_mask(Graph& graph, const Node& attention, const Rows& rows) {
  const auto& how = *attention.as<node::Attention>();
  const Shape shape = rows.by(how.key_count());
  Indices point = rows.point;
  point.push_back(axes(shape).back());
  NodeIds terms{graph.splat({DType::f32, 0}, shape)};
  for (size_t i = node::Attention::modifiers; i < how.key_range(); ++i)
    terms.push_back(graph.view(attention.operands[i], shape, how.accesses[i].at(point)));
  return add_logits(graph, *how.score_mod, terms);
}

/// An i32 tensor of [rows..., 2]: the first key that is not hidden, and the one after the last.
NodeId add_ranges(Graph& graph, NodeId mask, const Rows& rows, double gap) {
  const Shape shape = graph[mask].shape;
  const auto over_keys = [&](Op op, NodeId x) {
    return graph.reduce(x, rows.shape, {op, {axes(shape)}, {shape.back()}});
  };
  const auto for_each = [&](NodeId of_row, const Index& last) {
    return graph.view(of_row, rows.by(last), {axes(rows.shape)});
  };
  const NodeId least_visible =
      graph.map(Op::subtract,
                {over_keys(Op::max, mask), graph.splat(Scalar::of(DType::f32, gap), rows.shape)});
  const NodeId is_hidden = graph.map(Op::less, {mask, for_each(least_visible, shape.back())});
  const auto among_visible = [&](Op op, const Index& value, const Index& otherwise) {
    return over_keys(op, graph.map(Op::select, {is_hidden, graph.iota(DType::i32, shape, otherwise),
                                                graph.iota(DType::i32, shape, value)}));
  };
  const Index key = axes(shape).back();
  const NodeId first = among_visible(Op::min, key, shape.back());
  const NodeId end = among_visible(Op::max, key + 1, 0);
  const NodeId is_end = graph.iota(DType::i32, rows.by(2), axes(rows.by(2)).back());
  return graph.map(Op::select,
                   {graph.convert(is_end, DType::boolean), for_each(end, 2), for_each(first, 2)});
}

}  // namespace

Graph add_key_ranges(const Graph& graph) {
  return rewrite(graph, [](Graph& result, Node node, NodeId) {
    rewrite_body(node, add_key_ranges);
    auto* how = std::get_if<node::Attention>(&node.kind);
    if (!how || how->key_range() == node::Attention::modifiers ||
        how->key_count().high() < least_keys || !only_masks(*how->score_mod)) {
      return result.add(std::move(node));
    }
    const Rows rows(node);
    const NodeId ranges =
        add_ranges(result, add_mask(result, node, rows), rows, hiding_gap(how->precision));
    for (const int side : {0, 1}) {
      node.operands.push_back(ranges);
      how->accesses.emplace_back(rows.place).coordinates.emplace_back(side);
    }
    return result.add(std::move(node));
  });
}

}  // namespace ingot
