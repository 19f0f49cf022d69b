#include "passes/graph/attention.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/error.h"
#include "passes/graph/fold.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/walk.h"

namespace ingot {
namespace {

using Match = std::optional<Read>;

/// Each may become an argument of the kernel.
constexpr size_t most_modifiers = 12;

bool same(const Match& a, const Match& b) { return a && a == b; }

/// Follows the left operand of a contraction over one axis back through a softmax along that axis.
/// Reads are over the contraction's domain, and every step passes a failure on.
class SoftmaxMatcher {
 public:
  SoftmaxMatcher(const Graph& graph, NodeId outer)
      : graph_(graph), outer_(graph[outer]), keys_(outer_.as<node::Contract>()->extents) {
    seen_.insert(outer);
    Match weights =
        behind_views({outer_.operands[0], outer_.as<node::Contract>()->left.coordinates});
    while (is_harmless_cast(weights)) weights = operand(weights, Op::convert, 0);
    if (const Match unguarded = without_nan_guard(weights)) {
      zeroes_nan = true;
      weights = unguarded;
    }
    logits = logits_of(normalised(weights));
    if (weights) source = graph[weights->node].source;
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
  std::string source;
  bool zeroes_nan = false;

 private:
  Read behind_views(const Read& read) {
    return trace(graph_, read, [&](NodeId id) {
      seen_.insert(id);
      return false;
    });
  }

  bool is(const Match& value, Op op) const {
    const auto* map = value ? graph_[value->node].as<node::Map>() : nullptr;
    return map && map->op == op;
  }

  /// A model in f16 rounds the softmax before the product, which is a rounding that may be left
  /// out.
  bool is_harmless_cast(const Match& value) const {
    return value && is(value, Op::convert) && is_float(graph_[value->node].dtype) &&
           bits(graph_[value->node].dtype) >= 16 &&
           outer_.as<node::Contract>()->precision != Precision::exact;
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
  Match logits_of(const Match& exponentials) {
    const Match shifted = operand(exponentials, Op::exp, 0);
    const Match x = operand(shifted, Op::subtract, 0);
    return same(x, reduced(operand(shifted, Op::subtract, 1), Op::max)) ? x : std::nullopt;
  }

  const Graph& graph_;
  const Node& outer_;
  const Shape& keys_;
  std::set<NodeId> seen_;
};

bool is_float_product(const Node& node) {
  const auto* contract = node.as<node::Contract>();
  return contract && node.dtype == DType::f32 && contract->extents.size() == 1 &&
         contract->extents[0].low() > 0 && element_count(node.shape) > 0;
}

/// The maps between a product's scores and the logits, as a function of scalars.
class ScoreMod {
 public:
  /// `own` is what only the logits need.
  ScoreMod(const Graph& graph, const std::set<NodeId>& own, NodeId product, const Read& logits)
      : graph_(graph), product_(product), following_{product} {
    const auto follows = [&](NodeId id) { return following_.contains(id); };
    for (const NodeId id : own) {
      if (!graph[id].is<node::Contract>() && std::ranges::any_of(graph[id].operands, follows))
        following_.insert(id);
    }
    const Node score{node::Input{0}, {}, DType::f32, {}, graph[product].source};
    function.inputs.push_back({"score", function.add(score)});
    function.output("logit", scalar_of(logits));
  }

  Graph function;
  bool is_valid = true;      // the logits are made of maps, and of one score each
  std::vector<Read> scores;  // each place where the product is read
  std::vector<Read> modifiers;

 private:
  NodeId scalar_of(Read read) {
    read = trace(graph_, read);
    const auto known = std::ranges::find(known_, read, &std::pair<Read, NodeId>::first);
    if (known != known_.end()) return known->second;
    const NodeId scalar = add(read);
    known_.emplace_back(read, scalar);
    return scalar;
  }

  NodeId add(const Read& read) {
    Node node = graph_[read.node];
    if (read.node == product_) scores.push_back(read);
    is_valid = is_valid && scores.size() <= 1 &&
               !(following_.contains(read.node) && node.is<node::View>());
    if (read.node == product_ || !is_valid) return function.inputs[0].node;
    if (const std::optional<Scalar> splat = as_splat(graph_, read.node))
      return function.splat(*splat, {});
    if (!following_.contains(read.node)) {
      modifiers.push_back(read);
      return function.input(fmt::format("modifier{}", modifiers.size()), node.dtype, {});
    }
    for (NodeId& operand : node.operands) operand = scalar_of({operand, read.coordinates});
    node.shape = {};
    return is_valid ? function.add(std::move(node)) : function.inputs[0].node;
  }

  const Graph& graph_;
  NodeId product_;
  std::set<NodeId> following_;  // the product, and what is computed from it
  std::vector<std::pair<Read, NodeId>> known_;
};

/// The attention that ends in a product, if the logits come from `inner` as its scores.
std::optional<Node> attention_from(const Graph& graph, const Node& outer, NodeId inner,
                                   const std::set<NodeId>& own, const SoftmaxMatcher& softmax) {
  const auto& mixing = *outer.as<node::Contract>();
  const auto* scoring = graph[inner].as<node::Contract>();
  if (!softmax.logits || !is_float_product(graph[inner]) ||
      scoring->precision != mixing.precision || !scoring->extents[0].is_constant()) {
    return std::nullopt;
  }
  ScoreMod mod(graph, own, inner, *softmax.logits);
  if (!mod.is_valid || mod.scores.empty() || mod.modifiers.size() > most_modifiers)
    return std::nullopt;

  mod.function.source = softmax.source;
  Indices point = mod.scores[0].coordinates;
  point.push_back(axis(outer.rank() + 1, scoring->extents[0]));
  NodeIds operands = graph[inner].operands;
  std::vector<Access> accesses{scoring->left.at(point), scoring->right.at(point)};
  const Variable key{Variable::Kind::axis, outer.rank()};
  if (accesses[0].uses(key) == accesses[1].uses(key)) return std::nullopt;
  if (accesses[0].uses(key)) {
    std::swap(accesses[0], accesses[1]);
    std::swap(operands[0], operands[1]);
  }
  operands.push_back(outer.operands[1]);
  accesses.push_back(mixing.right);
  for (const auto& [id, coordinates] : mod.modifiers) {
    operands.push_back(id);
    accesses.push_back({coordinates});
  }
  return Node{node::Attention{std::move(accesses),
                              {mixing.extents[0], scoring->extents[0]},
                              std::make_shared<Graph>(std::move(mod.function)),
                              mixing.precision,
                              softmax.zeroes_nan},
              std::move(operands), outer.dtype, outer.shape, outer.source};
}

std::optional<Node> as_attention(const Graph& graph, const std::vector<NodeIds>& users, NodeId id,
                                 const std::set<NodeId>& taken) {
  const Node& outer = graph[id];
  if (!is_float_product(outer) || !outer.as<node::Contract>()->left.guards.empty())
    return std::nullopt;
  const SoftmaxMatcher softmax(graph, id);
  if (!softmax.logits || !softmax.is_private(users) ||
      graph[softmax.logits->node].dtype != DType::f32) {
    return std::nullopt;
  }
  const auto is_product = [&](NodeId other) {
    return graph[other].is<node::Contract>() && !taken.contains(other);
  };
  const std::set<NodeId> own = private_nodes(graph, users, softmax.logits->node, is_product);
  // Other products may be biases, as those of relative positions are.
  for (const NodeId inner : own) {
    if (!is_product(inner)) continue;
    if (std::optional<Node> attention = attention_from(graph, outer, inner, own, softmax))
      return attention;
  }
  return std::nullopt;
}

}  // namespace

Graph recognise_attention(const Graph& graph) {
  const std::vector<NodeIds> users = users_of(graph);
  NodeIds replaced(graph.size());
  std::set<NodeId> taken;
  return rewrite(graph, [&](Graph& result, Node node, NodeId id) {
    rewrite_body(node, recognise_attention);
    if (std::optional<Node> attention = as_attention(graph, users, id, taken)) {
      node = std::move(*attention);
      for (NodeId& operand : node.operands) operand = replaced[operand.number];
      taken.insert(id);
    }
    return replaced[id.number] = result.add(std::move(node));
  });
}

}  // namespace ingot
