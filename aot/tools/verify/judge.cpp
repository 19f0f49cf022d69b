#include "aot/tools/verify/judge.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/constants.h"
#include "ir/evaluate.h"
#include "passes/graph/integers.h"
#include "passes/graph/precision.h"
#include "passes/graph/rewrite.h"
#include "passes/legalize/expand.h"

namespace ingot {
namespace {

/// Trials come in pairs with opposite noise, so a value that is near a tie tips in one of them.
constexpr int most_trials = 4;
/// A result may be this many times as far off as the farthest trial.
constexpr double margin = 3;

Graph as_arithmetic(const Graph& graph) { return expand_quantization(compute_in_integers(graph)); }

/// The relative error of a rounding, and how many of an f32's low bits must be zero for a value to
/// count as exact.
struct Rounding {
  double unit;
  int low_bits;
};

/// A few units in the last place, as sums and functions are out.
constexpr Rounding in_f32{0x1p-21, 10};
constexpr Rounding in_f16{0x1p-11, 13};
constexpr Rounding in_bf16{0x1p-8, 16};

/// Adds noise wherever docs/numerics.md lets compiled code round otherwise than the evaluator.
class Perturber {
 public:
  Perturber(const Graph& original, const Standard& standard, int trial)
      : original_(original),
        standard_(standard),
        trial_(trial),
        users_(users_of(original)),
        stored_(find_stored_sizes(original)) {}

  NodeId operator()(Graph& graph, Node node, NodeId old_id) const {
    rewrite_body(
        node, [&](const Graph& body) { return rewrite(body, Perturber(body, standard_, trial_)); });
    if (stored_[old_id.number] || node.dtype != DType::f32) return graph.add(std::move(node));
    const bool sums = is_sum(node);
    // The error of a sum follows the size of its terms, which may cancel.
    for (size_t i = 0; sums && i < node.operands.size(); ++i) {
      const Rounding rounding = of_operands(node);
      if (rounding.unit > in_f32.unit || !stored_[original_[old_id].operands[i].number])
        node.operands[i] = with_noise(graph, node.operands[i], rounding);
    }
    const NodeId id = graph.add(std::move(node));
    return sums || is_approximate(old_id) ? with_noise(graph, id, in_f32) : id;
  }

 private:
  static bool is_sum(const Node& node) {
    if (const auto* reduce = node.as<node::Reduce>()) return reduce->op == Op::add;
    if (const auto* scan = node.as<node::Scan>()) return scan->op == Op::add;
    return node.is<node::Contract>();
  }

  bool is_approximate(NodeId id) const {
    constexpr std::array functions{Op::fma,  Op::exp,     Op::expm1, Op::log, Op::log1p, Op::pow,
                                   Op::tanh, Op::sigmoid, Op::erf,   Op::sin, Op::cos,   Op::atan};
    const auto adds = [&](NodeId user) {
      return is_map(original_[user], Op::add) || is_map(original_[user], Op::subtract);
    };
    const auto* map = original_[id].as<node::Map>();
    if (map && map->op == Op::multiply) return std::ranges::any_of(users_[id.number], adds);
    return map && std::ranges::count(functions, map->op) > 0;
  }

  Rounding of_operands(const Node& node) const {
    const auto* product = node.as<node::Contract>();
    if (!product || product->precision == Precision::exact) return in_f32;
    if (product->precision == Precision::bf16 ||
        (product->precision == Precision::int8 && standard_.has_int8_operands)) {
      return in_bf16;
    }
    return standard_.has_16_bit_operands ? in_f16 : in_f32;
  }

  /// The noise is a hash of a value's low bits. So, as in rounding, equal values stay equal, and
  /// those with few digits stay as they are.
  NodeId with_noise(Graph& graph, NodeId x, const Rounding& rounding) const {
    if (graph[x].dtype != DType::f32) return x;
    const Shape shape = graph[x].shape;
    const auto with = [&](Op op, NodeId value, double number) {
      return graph.map(op, {value, graph.splat(Scalar::of(graph[value].dtype, number), shape)});
    };
    constexpr std::array<double, most_trials / 2> multipliers{0x61c88647, 0x3c6ef373};
    const NodeId low =
        with(Op::bit_and, graph.bitcast(x, DType::i32), (1 << rounding.low_bits) - 1);
    const NodeId hash = graph.convert(with(Op::multiply, low, multipliers[trial_ / 2]), DType::f32);
    const double unit = (trial_ % 2 == 0 ? 0x1p-31 : -0x1p-31) * rounding.unit;
    return graph.map(Op::multiply, {x, with(Op::add, with(Op::multiply, hash, unit), 1)});
  }

  const Graph& original_;
  const Standard& standard_;
  int trial_;
  std::vector<NodeIds> users_;
  std::vector<std::optional<double>> stored_;
};

/// Bytes are quantized values. Wider integers are labels or positions, and are just unequal.
bool has_magnitude(DType dtype) { return is_float(dtype) || bits(dtype) <= 8; }

}  // namespace

std::vector<Tensor> reference(const Graph& graph, const StoredCall& call) {
  return evaluate(settle_precision(as_arithmetic(graph), std::nullopt), call.inputs,
                  {call.symbols});
}

bool rounds_integer_sums(const Graph& graph) {
  const Graph arithmetic = as_arithmetic(graph);
  bool has_sums = false;
  for (const NodeId id : arithmetic.ids()) {
    const Node& node = arithmetic[id];
    if (has_sums && is_map(node, Op::round)) return true;
    has_sums = has_sums || (node.is<node::Contract>() && node.dtype == DType::i32);
  }
  return false;
}

/// None if the types or the shapes differ, or the places of NaNs and infinities.
std::optional<Judge::Distance> Judge::distance(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype != expected.dtype || actual.shape != expected.shape ||
      is_storage_only(actual.dtype)) {
    return {};
  }
  Distance distance;
  const auto add = [&](double difference) {
    distance.largest = std::max(distance.largest, difference);
    distance.norm += difference * difference;
  };
  if (has_magnitude(actual.dtype)) {
    const std::vector<double> wanted = expected.to_doubles();
    for (size_t i = 0; const double value : actual.to_doubles()) {
      const double other = wanted[i++];
      if (value == other || (std::isnan(value) && std::isnan(other))) continue;
      if (!std::isfinite(value - other)) return {};
      add(std::abs(value - other));
    }
  } else {
    const std::vector<int64_t> wanted = expected.to_integers();
    for (size_t i = 0; const int64_t value : actual.to_integers())
      add(value == wanted[i++] ? 0 : 1);
  }
  distance.norm = std::sqrt(distance.norm);
  return distance;
}

void Judge::add_trial() {
  if (trials_ == 0) reference_ = reference(graph_, call_);
  movements_.resize(reference_.size());
  const Graph graph = settle_precision(
      standard_.has_float_sums ? expand_quantization(graph_) : as_arithmetic(graph_),
      standard_.options->precision, standard_.options->node_precisions);
  const std::vector<Tensor> results = evaluate(
      rewrite(graph, Perturber(graph, standard_, trials_++)), call_.inputs, {call_.symbols});
  for (size_t i = 0; i < results.size(); ++i) {
    const auto [largest, norm] = distance(results[i], reference_[i]).value_or(Distance{});
    movements_[i] = {std::max(movements_[i].largest, largest), std::max(movements_[i].norm, norm)};
  }
}

Verdict Judge::judge(size_t output, const Tensor& actual, const Tensor& expected) {
  const Comparison comparison = compare(actual, expected, standard_.tolerance);
  if (comparison.problem.empty() || standard_.is_fixed) return {comparison};
  const std::optional<Distance> off = distance(actual, expected);
  if (!off || off->largest == 0) return {comparison};
  // The norm tells a few tipped values from a fault that moves them all as far.
  const auto is_excused = [&] {
    return trials_ > 0 && off->largest <= margin * movements_[output].largest &&
           off->norm <= margin * movements_[output].norm;
  };
  while (!is_excused() && trials_ < most_trials) add_trial();
  if (!is_excused()) return {comparison};
  double scale = 0;
  for (const double value : expected.to_doubles())
    scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
  if (scale == 0 || !has_magnitude(expected.dtype)) scale = 1;
  return {{off->largest / scale}, movements_[output].largest / scale};
}

}  // namespace ingot
