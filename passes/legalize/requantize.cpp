#include "passes/legalize/requantize.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "ir/layout.h"
#include "passes/graph/fold.h"
#include "passes/graph/ranges.h"
#include "passes/graph/requantization.h"
#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

/// Both roundings of `Op::requantize_double_rounding`, and a zero point, as
///   (multiply_high(x << before, multiplier, addend) + (x >> 31 & sign)) >> after.
/// Each member has a value for each channel.
struct FixedPoint {
  Dims before, addend, sign, after;

  /// Before a ReLU, it does not matter which way negative ties go.
  static std::optional<FixedPoint> of(const Dims& shifts, int64_t zero_point, bool has_relu) {
    FixedPoint result;
    for (const int64_t shift : shifts) {
      const int64_t right = std::max<int64_t>(-shift, 0);
      // `multiply_high` drops one bit more than the first rounding does.
      const int doubled = !has_relu || right == 0 ? 1 : 0;
      const int64_t half = right > 0 ? 1 : 0;
      const int64_t addend = (1 + ((half + (2 * zero_point)) << right)) << doubled;
      if (addend != static_cast<int32_t>(addend)) return {};
      result.before.push_back(std::max<int64_t>(shift, 0) + doubled);
      result.addend.push_back(addend);
      result.sign.push_back(has_relu ? 0 : -half);
      result.after.push_back(right - 1 + doubled);
    }
    return result;
  }
};

/// The reciprocal of a divisor, in two parts.
struct Reciprocal {
  float high;
  float low;

  explicit Reciprocal(float divisor)
      : high(1 / divisor), low(static_cast<float>((1.0 / divisor) - high)) {}

  /// The product is within a unit in the last place of the quotient, so only dividends near a half
  /// could round otherwise. This tries them all, for quotients up to `most`.
  bool rounds_like(float divisor, int most) const {
    constexpr int reach = 4;
    for (int whole = 0; whole <= most; ++whole) {
      float x = (static_cast<float>(whole) + 0.5F) * divisor;
      for (int i = 0; i < reach; ++i) x = std::nextafter(x, 0.0F);
      for (int i = 0; i <= 2 * reach; ++i, x = std::nextafter(x, HUGE_VALF)) {
        if (std::nearbyint(std::fma(x, high, x * low)) != std::nearbyint(x / divisor)) return false;
      }
    }
    return true;
  }
};

class RequantizeSimplifier {
 public:
  RequantizeSimplifier(const Graph& original, const CpuTraits& cpu)
      : original_(original), cpu_(cpu), matcher_(original), ranges_(find_ranges(original)) {}

  NodeId operator()(Graph& result, Node node, NodeId old_id) {
    graph_ = &result;
    shape_ = node.shape;
    if (absorbed_.contains(old_id)) return node.operands[0];
    NodeId simpler;
    if (is_map(node, Op::requantize_double_rounding)) simpler = requantize(node, old_id);
    if (is_map(node, Op::round) && node.dtype == DType::f32) simpler = quantize(node, old_id);
    return simpler ? simpler : result.add(std::move(node));
  }

 private:
  NodeId apply(Op op, NodeId x, double number) {
    return graph_->map(op, {x, graph_->splat(Scalar::of((*graph_)[x].dtype, number), shape_)});
  }

  NodeId requantize(const Node& node, NodeId old_id) {
    const NodeIds& operands = original_[old_id].operands;
    const auto* constant = original_[operands[2]].as<node::Constant>();
    const Range& shifts = ranges_[operands[2].number];
    if (!constant || ranges_[operands[1].number].low < 0 || shifts.low < -31 || shifts.high > 29)
      return {};
    // TFLite halves the coarser operand of a sum.
    if (matcher_.second_operand(old_id) == 0x1p30 && shifts.magnitude() == 0 &&
        ranges_[operands[0].number].high < INT32_MAX)
      return apply(Op::shift_right, apply(Op::add, node.operands[0], 1), 1);
    const auto [sum, zero_point, has_relu] = matcher_.match(old_id);
    const Tensor shift = without_broadcasts(constant->value);

    // With a long shift, the zero point is too large to go into the addend.
    for (const int64_t included : {zero_point, int64_t{0}, int64_t{-1}}) {
      const std::optional<FixedPoint> how = FixedPoint::of(shift.to_integers(), included, has_relu);
      if (!how) continue;
      const auto before = static_cast<int>(std::ranges::max(how->before));
      if (before > 0 && std::ldexp(ranges_[operands[0].number].magnitude(), before) > INT32_MAX)
        return {};
      if (sum != old_id) absorbed_.insert(sum);
      const NodeId result = write(*how, shift.shape, node.operands[0], node.operands[1]);
      return included == zero_point
                 ? result
                 : apply(Op::add, result, static_cast<double>(zero_point - included));
    }
    return {};
  }

  NodeId write(const FixedPoint& how, const Dims& stored, NodeId x, NodeId multiplier) {
    const auto all_are = [](const Dims& values, int64_t value) {
      return std::ranges::count(values, value) == std::ssize(values);
    };
    const auto spread = [&](const Dims& values) {
      if (all_are(values, values[0]))
        return graph_->splat(Scalar::of_integer(DType::i32, values[0]), shape_);
      const Access access{Layout::dense(DType::i32, to_shape(stored)).distinct(axes(shape_))};
      return graph_->constant(
          view(Tensor::of_integers(DType::i32, stored, values), bounds(shape_), access));
    };
    const auto with = [&](Op op, NodeId value, const Dims& values, int64_t identity) {
      return all_are(values, identity) ? value : graph_->map(op, {value, spread(values)});
    };
    NodeId result = graph_->map(Op::multiply_high, {with(Op::shift_left, x, how.before, 0),
                                                    multiplier, spread(how.addend)});
    if (!all_are(how.sign, 0)) {
      const NodeId sign = with(Op::bit_and, apply(Op::shift_right, x, 31), how.sign, -1);
      result = graph_->map(Op::add, {result, sign});
    }
    return with(Op::shift_right, result, how.after, 0);
  }

  /// For convert(round(x) + zero point). Floats around 1.5 × 2^23 are whole numbers, so adding that
  /// rounds, and leaves the integer in the lowest bits.
  NodeId quantize(const Node& node, NodeId old_id) {
    const auto [sum, zero_point, has_relu] = matcher_.match(old_id);
    const NodeId narrowing = matcher_.only_user(sum, Op::convert);
    const NodeId old_quotient = original_[old_id].operands[0];
    const Range& quotients = ranges_[old_quotient.number];
    if (!narrowing || !quotients.fits(DType::f32)) return {};
    const DType dtype = original_[narrowing].dtype;
    if (!is_integer(dtype) || bits(dtype) > 16) return {};

    constexpr double whole = 0x1.8p23;
    constexpr double reach = 0x1p21;
    const Range limits = Range::of(dtype);
    const auto zero = static_cast<double>(zero_point);
    NodeId x = node.operands[0];
    if (bits(dtype) == 8)
      x = without_division(x, old_quotient,
                           Range{limits.low - zero, limits.high - zero}.magnitude());
    if (quotients.magnitude() > reach) x = apply(Op::min, apply(Op::max, x, -reach), reach);
    x = graph_->bitcast(apply(Op::add, x, whole), DType::i32);
    x = apply(Op::add, x, zero - static_cast<double>(Scalar::of(DType::f32, whole).bits));
    if (sum != old_id) absorbed_.insert(sum);
    return apply(Op::min, apply(Op::max, x, limits.low), limits.high);
  }

  NodeId without_division(NodeId quotient, NodeId old_id, double most) {
    if (!cpu_.fma || !is_map(original_[old_id], Op::divide) ||
        !matcher_.only_user(old_id, Op::round))
      return quotient;
    const auto divisor = static_cast<float>(matcher_.second_operand(old_id).value_or(0));
    // Nothing on the way may be subnormal, since a thread may flush those.
    if (!(divisor > 0x1p-30F && divisor < 0x1p30F)) return quotient;
    const Reciprocal reciprocal(divisor);
    if (!reciprocal.rounds_like(divisor, static_cast<int>(most))) return quotient;
    const NodeId x = (*graph_)[quotient].operands[0];
    const NodeId high = graph_->splat(Scalar::of(DType::f32, reciprocal.high), shape_);
    return graph_->map(Op::fma, {x, high, apply(Op::multiply, x, reciprocal.low)});
  }

  const Graph& original_;
  const CpuTraits& cpu_;
  RequantizationMatcher matcher_;
  std::vector<Range> ranges_;
  std::set<NodeId> absorbed_;  // additions that their operand's replacement has done
  Graph* graph_ = nullptr;
  Shape shape_;  // of the node at hand
};

}  // namespace

Graph simplify_requantization(const Graph& graph, const CpuTraits& cpu) {
  const auto rounds = [&](NodeId id) {
    return is_map(graph[id], Op::round) || is_map(graph[id], Op::requantize_double_rounding);
  };
  if (cpu.vector_bytes == 0 || cpu.pointer_bits != 64 ||
      std::ranges::none_of(graph.ids(), rounds)) {
    return graph;
  }
  return rewrite(graph, RequantizeSimplifier(graph, cpu));
}

}  // namespace ingot
