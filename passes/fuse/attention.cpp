#include "passes/fuse/attention.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/complexity.h"
#include "passes/fuse/inner.h"
#include "passes/graph/contraction.h"
#include "passes/graph/fold.h"
#include "passes/graph/rewrite.h"
#include "passes/schedule/gpu/launch_dims.h"

namespace ingot {
namespace {

using Left = node::Contract::Left;
using Match = std::optional<Element>;

/// A thread holds this much of a query, or of a result, in registers.
constexpr int64_t most_features = 128;

bool same(const Match& a, const Match& b) {
  return a && b && a->node == b->node && a->coordinates == b->coordinates;
}

/// Follows the left operand of a contraction over one axis back through a softmax along that axis.
/// Elements are over the contraction's domain, and every step passes a failure on.
class SoftmaxMatcher {
 public:
  SoftmaxMatcher(const Graph& graph, NodeId outer)
      : graph_(graph), outer_(graph[outer]), keys_(outer_.as<node::Contract>()->extents) {
    seen_.insert(outer);
    Match factors = behind_views(left_operand(outer_));
    while (is_harmless_cast(factors)) factors = operand(factors, Op::convert, 0);
    if (const Match unguarded = without_nan_guard(factors)) {
      kind = Left::safe_softmax;
      factors = unguarded;
    }
    logits = logits_of(normalised(factors));
  }

  /// Whether nothing but the contraction needs the softmax or its logits.
  bool is_private(const std::vector<NodeIds>& users) const {
    const auto is_seen = [&](NodeId id) { return seen_.contains(id); };
    return !is_seen(outer_.operands[1]) && std::ranges::all_of(seen_, [&](NodeId id) {
      return &graph_[id] == &outer_ || as_splat(graph_, id) ||
             (!is_output(graph_, id) && std::ranges::all_of(users[id.number], is_seen));
    });
  }

  Match logits;
  Left kind = Left::softmax;

 private:
  Element behind_views(Element element) {
    while (true) {
      seen_.insert(element.node);
      const Node& node = graph_[element.node];
      const auto* view = as_plain_view(node);
      const auto behind = view ? bounded_at(view->access, element.coordinates) : std::nullopt;
      if (!behind) return element;
      element = {node.operands[0], behind->coordinates};
    }
  }

  bool is(const Match& value, Op op) const {
    const auto* map = value ? graph_[value->node].as<node::Map>() : nullptr;
    return map && map->op == op;
  }

  /// The product rounds its factors to halves anyway.
  bool is_harmless_cast(const Match& value) const {
    return value && is(value, Op::convert) && is_float(graph_[value->node].dtype) &&
           bits(graph_[value->node].dtype) >= 16;
  }

  bool is_number(const Match& value, double number) const {
    const std::optional<Scalar> splat = value ? as_splat(graph_, value->node) : std::nullopt;
    return splat && splat->as_double() == number;
  }

  Match operand(const Match& value, Op op, int position) {
    if (!value || !is(value, op)) return std::nullopt;
    return behind_views({graph_[value->node].operands[position], value->coordinates});
  }

  /// What a reduction over all keys, the same for each of them, takes in for one key.
  Match reduced(Match value, Op op) {
    const auto* reduce = value ? graph_[value->node].as<node::Reduce>() : nullptr;
    const Variable key{Variable::Kind::axis, outer_.rank()};
    if (!value || !reduce || reduce->op != op || reduce->extents != keys_ ||
        reduce->result != node::Reduce::Result::value || !reduce->access.guards.empty() ||
        Access{value->coordinates}.uses(key)) {
      return std::nullopt;
    }
    value->coordinates.push_back(axis(outer_.rank(), keys_[0]));
    return behind_views(
        {graph_[value->node].operands[0], reduce->access.at(value->coordinates).coordinates});
  }

  /// x, in select(not(x == x), 0, x).
  Match without_nan_guard(const Match& value) {
    const Match x = operand(value, Op::select, 2);
    const Match test = operand(operand(value, Op::select, 0), Op::bit_not, 0);
    const bool fits = is_number(operand(value, Op::select, 1), 0) &&
                      same(x, operand(test, Op::equal, 0)) && same(x, operand(test, Op::equal, 1));
    return fits ? x : std::nullopt;
  }

  /// x, in x / sum(x) or x × (1 / sum(x)).
  Match normalised(const Match& value) {
    const Op op = is(value, Op::divide) ? Op::divide : Op::multiply;
    Match x = operand(value, op, 0);
    Match total = operand(value, op, 1);
    if (op == Op::multiply) {
      if (is(x, Op::divide)) std::swap(x, total);
      if (!is_number(operand(total, Op::divide, 0), 1)) return std::nullopt;
      total = operand(total, Op::divide, 1);
    }
    return same(x, reduced(total, Op::add)) ? x : std::nullopt;
  }

  /// x, in exp(x - max(x)).
  Match logits_of(const Match& powers) {
    const Match shifted = operand(powers, Op::exp, 0);
    const Match x = operand(shifted, Op::subtract, 0);
    return same(x, reduced(operand(shifted, Op::subtract, 1), Op::max)) ? x : std::nullopt;
  }

  const Graph& graph_;
  const Node& outer_;
  const Shape& keys_;
  std::set<NodeId> seen_;
};

bool multiplies_halves(const Node& node) {
  const auto* contract = node.as<node::Contract>();
  return contract && node.dtype == DType::f32 && contract->left_is == Left::stored &&
         (contract->precision == Precision::f16 || contract->precision == Precision::bf16) &&
         contract->extents.size() == 1 && contract->extents[0].low() > 0 &&
         element_count(node.shape) > 0;
}

/// Whether a contraction gives scores for `outer`: one of its operands is the same for every key.
bool gives_scores(const Graph& graph, const Element& scores, const Node& outer) {
  const Node& node = graph[scores.node];
  if (!multiplies_halves(node)) return false;
  const auto& how = *node.as<node::Contract>();
  Indices point = scores.coordinates;
  point.push_back(axis(outer.rank() + 1, how.extents[0]));
  const Variable key{Variable::Kind::axis, outer.rank()};
  return how.precision == outer.as<node::Contract>()->precision &&
         how.extents[0].high() <= most_features &&
         how.left.at(point).uses(key) != how.right.at(point).uses(key);
}

Graph recognise(const Graph& graph) {
  const std::vector<NodeIds> users = users_of(graph);
  std::map<NodeId, NodeId> replaced;
  std::set<NodeId> attending;
  const auto attend = [&](Node& node, NodeId id) {
    auto& how = std::get<node::Contract>(node.kind);
    const SoftmaxMatcher softmax(graph, id);
    if (!how.left.guards.empty() || !softmax.logits || !softmax.is_private(users)) return;
    const Contraction mixing(graph, graph[id]);
    const std::optional<Inner> inner = find_inner(graph, users, *softmax.logits);
    if (!inner || attending.contains(inner->contraction.node) ||
        !gives_scores(graph, inner->contraction, graph[id]) ||
        graph[softmax.logits->node].dtype != DType::f32 || mixing.size(mixing.n) > most_features) {
      return;
    }
    attending.insert(id);
    node.operands[0] = replaced.at(softmax.logits->node);
    how.left = {softmax.logits->coordinates};
    how.left_is = softmax.kind;
  };
  return rewrite(graph, [&](Graph& result, Node node, NodeId id) {
    rewrite_body(node, recognise);
    if (multiplies_halves(node)) attend(node, id);
    return replaced[id] = result.add(std::move(node));
  });
}

}  // namespace

Graph recognise_attention(const Graph& graph, const Target& target) {
  const GpuTraits& gpu = target.gpu;
  // A profile may leave less room than the smallest tile needs.
  const bool has_room = gpu.shared_bytes >= 48 << 10 && gpu::max_threads(gpu.limits) >= 32;
  return gpu.mma != GpuTraits::Support::none && has_room ? recognise(graph) : graph;
}

}  // namespace ingot
