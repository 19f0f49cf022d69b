#include "passes/legalize/fold_rescales.h"

#include <algorithm>
#include <map>

#include "passes/graph/ranges.h"
#include "passes/graph/requantization.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/simplify.h"
#include "passes/graph/walk.h"
#include "passes/legalize/affine.h"

namespace ingot {
namespace {

bool are_whole(const Coefficients& x) { return magnitudes(x - rounded(x)).greatest() < 0x1p-12; }

/// Whether they have no more than so many binary digits: 1/4 has one, and 3/2 has two.
bool have_digits(const Coefficients& factors, int digits) {
  int exponent = 0;
  return are_whole(
      each([&](double x) { return std::ldexp(std::frexp(x, &exponent), digits); }, factors));
}

/// Each float node is kept, and may also get an affine form, whose terms may be floats too. What
/// the roundings then no longer need is dropped.
class Folder {
 public:
  explicit Folder(const Graph& original)
      : original_(original),
        users_(users_of(original)),
        replaced_(original.size()),
        is_summed_(original.size()) {}

  NodeId operator()(Graph& result, Node node, NodeId id) {
    graph_ = &result;
    rewrite_body(node, fold_rescales);
    const NodeIds& operands = original_[id].operands;
    is_summed_[id.number] =
        multiplies(node) || node.is<node::Reduce>() ||
        std::ranges::any_of(operands, [&](NodeId operand) { return is_summed_[operand.number]; });
    if (const NodeId integers = quantize(id)) return replaced_[id.number] = integers;
    if (node.dtype == DType::f32 && element_count(node.shape) > 0) {
      Form form = node.is<node::Map>() ? of_map(id) : as_plain_view(node) ? of_view(id) : Form{};
      if (form && is_moderate(*form)) forms_.emplace(id, std::move(*form));
    }
    return replaced_[id.number] = result.add(std::move(node));
  }

 private:
  using Form = std::optional<Affine>;

  bool reads_bytes(const Affine& x) const {
    return x.terms.size() == 1 && bits((*graph_)[x.terms[0].values].dtype) == 8;
  }

  /// Nothing overflows or vanishes, and a large offset costs the terms no digits that count.
  static bool is_moderate(const Affine& x) {
    return magnitudes(x.offset).greatest() < 0x1p40 &&
           std::ranges::all_of(
               x.terms,
               [](const Affine::Term& term) { return magnitudes(term.scale).greatest() < 0x1p40; });
  }

  /// A form is not followed through a node that is needed anyway, unless it only reads bytes.
  Affine form_of(NodeId id) const {
    const auto found = forms_.find(id);
    if (found != forms_.end()) {
      const bool is_private = users_[id.number].size() == 1 && !is_output(original_, id);
      if (is_private || reads_bytes(found->second)) return found->second;
    }
    return {{{replaced_[id.number]}}};
  }

  /// As PyTorch's attention does with its softmax.
  bool tests_for_nan(NodeId condition, NodeId x) const {
    if (!is_map(original_[condition], Op::bit_not)) return false;
    const Node& test = original_[original_[condition].operands[0]];
    return is_map(test, Op::equal) && test.operands == NodeIds{x, x};
  }

  Form of_map(NodeId id) const {
    const NodeIds& operands = original_[id].operands;
    const Op op = original_[id].as<node::Map>()->op;
    if (op == Op::convert && is_integer(original_[operands[0]].dtype))
      return Affine{{{replaced_[operands[0].number]}}};
    if (op == Op::select && tests_for_nan(operands[0], operands[2]) &&
        reads_bytes(form_of(operands[2])))
      return form_of(operands[2]);
    if (operands.size() != 2) return {};
    const std::optional<Coefficients> first = constant(operands[0]);
    const std::optional<Coefficients> second = constant(operands[1]);
    if (!first && !second) return op == Op::add ? sum(operands[0], operands[1]) : Form{};
    const Affine x = form_of(operands[second ? 0 : 1]);
    const Coefficients& number = second ? *second : *first;
    switch (op) {
      case Op::add: return x.plus(number);
      case Op::subtract: return second ? x.plus(0 - number) : x.times(-1).plus(number);
      case Op::multiply: return x.times(number);
      case Op::divide: return second ? x.times(1 / number) : Form{};
      case Op::max: return x.between(number, HUGE_VAL);
      case Op::min: return x.between(-HUGE_VAL, number);
      default: return {};
    }
  }

  /// Each step of a fold copies them, so those of a large tensor stay a term.
  std::optional<Coefficients> constant(NodeId id) const {
    constexpr int64_t most = 1 << 16;
    const auto* stored =
        original_[trace(original_, {id, axes(original_[id].shape)}).node].as<node::Constant>();
    if (!stored || stored->value.stored_size() > most) return {};
    const std::optional<Coefficients> found = Coefficients::of(original_, id);
    return found && std::isfinite(magnitudes(*found).greatest()) ? found : std::nullopt;
  }

  Form sum(NodeId first, NodeId second) const {
    constexpr size_t most_terms = 2;
    Affine total;
    for (const NodeId id : {first, second}) {
      Affine part = form_of(id);
      if (part.is_clamped() || part.terms.size() > most_terms) part = {{{replaced_[id.number]}}};
      total.terms.insert(total.terms.end(), part.terms.begin(), part.terms.end());
      total.offset = total.offset + part.offset;
    }
    return total;
  }

  Form of_view(NodeId id) {
    const Node& node = original_[id];
    const Access& access = node.as<node::View>()->access;
    const Affine x = form_of(node.operands[0]);
    if (!reads_bytes(x)) return {};
    Form form = x.at(access.coordinates, node.shape);
    if (form)
      form->terms[0].values = graph_->view(x.terms[0].values, node.shape, {access.coordinates});
    return form;
  }

  NodeId quantize(NodeId id) {
    const NodeId rounding = rounding_of_quantize(original_, id);
    if (!rounding || original_[rounding].dtype != DType::f32) return {};
    const NodeId sum = original_[id].operands[0];
    const std::optional<Coefficients> zero_point =
        sum == rounding ? 0 : constant(original_[sum].operands[1]);
    if (!zero_point || !(*zero_point - rounded(*zero_point)).are(0)) return {};
    const Affine x = form_of(original_[rounding].operands[0]).plus(*zero_point);
    const Range limits = Range::of(original_[id].dtype);
    const bool needs_floor = x.low.greatest() > limits.low;
    const bool needs_ceiling = x.high.least() < limits.high;
    const Affine::Term& first = x.terms[0];
    if (x.terms.size() == 1 && (*graph_)[first.values].dtype == original_[id].dtype &&
        !needs_floor && !needs_ceiling &&
        (magnitudes(first.scale - 1) * limits.magnitude() + magnitudes(x.offset)).greatest() < 0.25)
      return first.values;
    if (!may_round_otherwise(x, rounding)) return {};

    const auto number = [&](const Coefficients& values) {
      return values.add_to(*graph_, original_[id].shape, DType::f32);
    };
    NodeId real = number(x.offset);
    for (const Affine::Term& term : x.terms) {
      real = graph_->map(Op::fma,
                         {graph_->convert(term.values, DType::f32), number(term.scale), real});
    }
    if (needs_floor) real = graph_->map(Op::max, {real, number(x.low)});
    if (needs_ceiling) real = graph_->map(Op::min, {real, number(x.high)});
    return graph_->convert(graph_->map(Op::round, {real}), original_[id].dtype);
  }

  bool may_round_otherwise(const Affine& x, NodeId rounding) const {
    const auto holds_integers = [&](const Affine::Term& term) {
      return is_integer((*graph_)[term.values].dtype);
    };
    const auto keeps_ties = [&](const Affine::Term& term) {
      return have_digits(term.scale, holds_integers(term) ? 8 : 1);
    };
    const auto stays_whole = [&](const Affine::Term& term) {
      return holds_integers(term) && magnitudes(term.scale).least() > 0.5 && are_whole(term.scale);
    };
    const bool is_often_tied =
        std::ranges::all_of(x.terms, keeps_ties) && !std::ranges::all_of(x.terms, stays_whole);
    // In steps. A float of this size still has 11 bits below the point.
    constexpr double largest_offset = 0x1p12;
    return (is_summed_[rounding.number] || std::ranges::all_of(x.terms, holds_integers)) &&
           !is_often_tied && magnitudes(x.offset).greatest() < largest_offset;
  }

  const Graph& original_;
  std::vector<NodeIds> users_;
  NodeIds replaced_;
  std::vector<bool> is_summed_;     // it comes after a sum, whose last bits are not promised
  std::map<NodeId, Affine> forms_;  // by node of the original; their terms are in the new graph
  Graph* graph_ = nullptr;
};

}  // namespace

Graph fold_rescales(const Graph& graph) {
  return has_quantize(graph) ? simplify(rewrite(graph, Folder(graph))) : graph;
}

NodeId folded_rounding(const Graph& graph, NodeId id) {
  const NodeId rounding = rounding_of_quantize(graph, id);
  if (!rounding) return {};
  NodeId real = graph[rounding].operands[0];
  while (is_map(graph[real], Op::min) || is_map(graph[real], Op::max))
    real = graph[real].operands[0];
  return is_map(graph[real], Op::fma) ? rounding : NodeId{};
}

}  // namespace ingot
