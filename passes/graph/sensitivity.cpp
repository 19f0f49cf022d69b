#include "passes/graph/sensitivity.h"

#include <algorithm>
#include <cmath>

#include "passes/graph/fold.h"
#include "passes/graph/ranges.h"
#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

class Sensitivity {
 public:
  Sensitivity(const Graph& graph, bool is_loop_body)
      : graph_(graph), users_(users_of(graph)), is_sensitive_(graph.size()) {
    for (const State& state : graph.states) mark(graph.outputs[state.output].node);
    for (const Port& port : graph.outputs) {
      if (is_loop_body) mark(port.node);
      outputs_.insert(port.node);
    }
  }

  /// Users come after their operands, so one pass backwards settles every node.
  void collect(std::set<const Node*>& tolerant) {
    for (NodeId id{graph_.size() - 1}; id; --id.number) {
      const Node& node = graph_[id];
      const bool passes_on = is_sensitive_[id.number] && !mixes(node);
      for (size_t i = 0; i < node.operands.size(); ++i) {
        if (passes_on || magnifies(id, i)) mark(node.operands[i]);
      }
      if (node.is<node::Contract>() && !is_sensitive_[id.number]) tolerant.insert(&node);
      if (const auto* loop = node.as<node::Loop>())
        Sensitivity(*loop->body, true).collect(tolerant);
    }
  }

 private:
  void mark(NodeId id) { is_sensitive_[id.number] = true; }

  /// Whether a node sums many terms with learned weights.
  bool mixes(const Node& node) const {
    constexpr int64_t many_terms = 16;
    const auto* contract = node.as<node::Contract>();
    return contract && element_count(contract->extents) >= many_terms &&
           std::ranges::any_of(node.operands, [&](NodeId operand) {
             const auto* constant = graph_[operand].as<node::Constant>();
             return constant && look_learned(constant->value);
           });
  }

  /// Whether a rounding error in one operand can change a node by much more than that.
  bool magnifies(NodeId id, size_t operand) const {
    const Node& node = graph_[id];
    if (node.is<node::Sort>() || node.is<node::Loop>()) return true;
    if (node.is<node::Attention>()) return operand != node::Attention::values;
    if (const auto* reduce = node.as<node::Reduce>())
      return reduce->result != node::Reduce::Result::value;
    const auto* map = node.as<node::Map>();
    if (!map) return false;
    switch (map->op) {
      case Op::add:
      case Op::subtract:
      case Op::multiply:
      case Op::fma:
      case Op::negate:
      case Op::abs:
      case Op::min:
      case Op::max:
      case Op::exp:
      case Op::expm1:
      case Op::tanh:
      case Op::sigmoid:
      case Op::erf:
      case Op::sin:
      case Op::cos:
      case Op::atan:
      case Op::select: return false;
      case Op::convert: return !is_float(node.dtype);
      case Op::divide:
        return operand == 1 && !is_at_least_one(node.operands[1]) &&
               !is_deviation(node.operands[1]);
      case Op::sqrt: return !is_deviation(id);
      case Op::log: return !is_at_least_one(node.operands[0]);
      case Op::log1p: return !is_never_negative(graph_, node.operands[0]);
      case Op::less:
      case Op::less_equal: return !only_joins_pieces(id);
      default: return true;
    }
  }

  bool equals(NodeId id, double value) const {
    const std::optional<Scalar> splat = as_splat(graph_, id);
    return splat && splat->as_double() == value;
  }

  /// As in softplus, softsign, and a sigmoid that is written out.
  bool is_at_least_one(NodeId id) const {
    const NodeIds& terms = graph_[id].operands;
    return is_map(graph_[id], Op::add) &&
           ((equals(terms[0], 1) && is_never_negative(graph_, terms[1])) ||
            (equals(terms[1], 1) && is_never_negative(graph_, terms[0])));
  }

  NodeId behind_views(NodeId id) const {
    while (as_plain_view(graph_[id])) id = graph_[id].operands[0];
    return id;
  }

  /// Whether it is a sum of squares, which may be scaled.
  bool is_variance(NodeId id) const {
    const Node& node = graph_[behind_views(id)];
    const NodeIds& operands = node.operands;
    if (const auto* reduce = node.as<node::Reduce>()) {
      const Node& term = graph_[behind_views(operands[0])];
      return reduce->op == Op::add && is_map(term, Op::multiply) &&
             term.operands[0] == term.operands[1];
    }
    return (is_map(node, Op::multiply) || is_map(node, Op::divide)) && is_variance(operands[0]);
  }

  /// As in a norm: the root of a variance, which an epsilon keeps away from zero.
  bool is_deviation(NodeId id) const {
    const Node& root = graph_[behind_views(id)];
    if (!is_map(root, Op::sqrt)) return false;
    const Node& sum = graph_[behind_views(root.operands[0])];
    if (!is_map(sum, Op::add)) return false;
    constexpr double least_epsilon = 0x1p-20;
    const std::optional<Scalar> epsilon = as_splat(graph_, sum.operands[1]);
    return epsilon && epsilon->as_double() >= least_epsilon && is_variance(sum.operands[0]);
  }

  /// Whether a comparison with zero only selects between pieces that meet there, as in a leaky
  /// ReLU.
  bool only_joins_pieces(NodeId comparison) const {
    const NodeIds& sides = graph_[comparison].operands;
    if (outputs_.contains(comparison) || !(equals(sides[0], 0) || equals(sides[1], 0)))
      return false;
    const NodeId x = sides[equals(sides[0], 0) ? 1 : 0];
    return std::ranges::all_of(users_[comparison.number], [&](NodeId user) {
      const NodeIds& operands = graph_[user].operands;
      return is_map(graph_[user], Op::select) && vanishes_with(operands[1], x) &&
             vanishes_with(operands[2], x);
    });
  }

  /// Whether `id` is zero wherever `x` is, as far as `depth` operations show.
  bool vanishes_with(NodeId id, NodeId x, int depth = 4) const {
    if (id == x || equals(id, 0)) return true;
    const auto* map = graph_[id].as<node::Map>();
    if (!map || depth == 0) return false;
    const NodeIds& operands = graph_[id].operands;
    const auto vanishes = [&](NodeId operand) { return vanishes_with(operand, x, depth - 1); };
    switch (map->op) {
      case Op::multiply: return std::ranges::any_of(operands, vanishes);
      case Op::divide:
      case Op::negate:
      case Op::expm1:
      case Op::convert: return vanishes(operands[0]);
      default: return false;
    }
  }

  const Graph& graph_;
  std::vector<NodeIds> users_;
  std::set<NodeId> outputs_;
  std::vector<bool> is_sensitive_;  // by node
};

}  // namespace

std::set<const Node*> find_tolerant_contractions(const Graph& graph) {
  std::set<const Node*> tolerant;
  Sensitivity(graph, false).collect(tolerant);
  return tolerant;
}

bool look_learned(const Tensor& weights) {
  constexpr int64_t most_samples = 512;
  constexpr int64_t prime_step = 2147483647;  // so that samples fall on every tap and channel
  constexpr size_t few_magnitudes = 32;
  const int64_t samples = std::min(weights.size(), most_samples);
  int64_t positive = 0;
  int64_t negative = 0;
  std::set<double> magnitudes;
  for (int64_t i = 0; i < samples; ++i) {
    const double weight = weights.at(i * prime_step % weights.size()).as_double();
    if (!std::isfinite(weight)) return false;
    positive += weight > 0 ? 1 : 0;
    negative += weight < 0 ? 1 : 0;
    magnitudes.insert(std::abs(weight));
  }
  return std::min(positive, negative) > samples / 8 && magnitudes.size() > few_magnitudes;
}

}  // namespace ingot
