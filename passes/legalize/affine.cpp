#include "passes/legalize/affine.h"

#include <algorithm>

#include "passes/graph/ranges.h"

namespace ingot {
namespace {

/// In steps: what a rescale aims for, and what it must prove.
constexpr double usual_error = 1.0 / 32;
constexpr double most_error = 1.0 / 2;
/// Leaves room for a rounding's half, and for the doubling in micro/epilogue.cpp.
constexpr double word = 0x1p30 - 1;
/// What f64 may have lost in working out the coefficients.
constexpr double negligible = 1e-9;

double power_of_two_below(double x) { return std::exp2(std::floor(std::log2(x))); }

/// A factor is a multiplier from 2^30 to 2^31, times 2^(shift - 31).
double shift_of(double factor) {
  int exponent = 0;
  std::frexp(factor, &exponent);
  return std::max(exponent, -31);
}

double multiplier_of(double factor) {
  return std::clamp(std::round(factor * std::exp2(31 - shift_of(factor))), 1 - 0x1p31, 0x1p31 - 1);
}

/// The power of two to raise a term by, so that the factor which remains is below `wanted`.
double raising(double magnitude, const Coefficients& factor, double wanted) {
  const double needed = 2 * power_of_two_below(magnitudes(factor).greatest() / wanted);
  return std::max(1.0, std::min(needed, power_of_two_below(word / 2 / std::max(magnitude, 1.0))));
}

/// What it costs a term if its factor is made whole.
Coefficients whole_error(const Affine::Term& term, const Coefficients& factor) {
  return magnitudes(factor - rounded(factor)) * term.magnitude;
}

}  // namespace

Coefficients Affine::bound() const {
  // A floor above all values, or a ceiling below them, is the result.
  Coefficients sum = magnitudes(offset) + magnitudes(clamped(0, low, high));
  for (const Term& term : terms) sum = sum + magnitudes(term.scale) * term.magnitude;
  return sum;
}

Affine Affine::plus(const Coefficients& addend) const {
  return {terms, offset + addend, low + addend, high + addend, error};
}

Affine Affine::times(const Coefficients& factor) const {
  const auto end = [](double same, double opposite, double by) {
    const double value = by < 0 ? -opposite : same;
    return std::isinf(value) ? value : value * std::abs(by);
  };
  Affine result{terms, offset * factor, each(end, low, high, factor), each(end, high, low, factor),
                error * magnitudes(factor)};
  for (Term& term : result.terms) term.scale = term.scale * factor;
  return result;
}

Affine Affine::between(const Coefficients& floor, const Coefficients& ceiling) const {
  return {terms, offset, clamped(low, floor, ceiling), clamped(high, floor, ceiling), error};
}

std::optional<Affine> Affine::at(const Indices& coordinates, const Shape& shape) const {
  Affine x = *this;
  if (!error.at(coordinates, shape)) x.error = error.greatest();
  for (Coefficients* part : {&x.terms[0].scale, &x.offset, &x.low, &x.high, &x.error}) {
    std::optional<Coefficients> read = part->at(coordinates, shape);
    if (!read) return {};
    *part = std::move(*read);
  }
  return x;
}

NodeId FixedPointWriter::apply(Op op, NodeId x, const Coefficients& operand) {
  if (graph_[x].dtype != DType::i32) x = graph_.convert(x, DType::i32);
  const bool is_bound = op == Op::min || op == Op::max;
  const double neutral = op == Op::multiply ? 1 : 0;
  if (!is_bound && op != Op::bit_and && operand.are(neutral)) return x;
  return graph_.map(op, {x, operand.add_to(graph_, shape_)});
}

NodeId FixedPointWriter::requantize(NodeId x, const Coefficients& factor) {
  return graph_.map(Op::requantize_double_rounding,
                    {x, each(multiplier_of, factor).add_to(graph_, shape_),
                     each(shift_of, factor).add_to(graph_, shape_)});
}

Affine FixedPointWriter::collapse(const Affine& x, double most) {
  const Coefficients finest = clamped(x.bound() / most, 1e-100, HUGE_VAL);
  // A term needs only a shift if the unit is its own scale over a power of two.
  Coefficients unit = finest;
  double widest = 0;
  for (const Affine::Term& term : x.terms) {
    const double parts = power_of_two_below((magnitudes(term.scale) / finest).least());
    if (parts < 1 || term.magnitude <= widest) continue;
    unit = magnitudes(term.scale) / parts;
    widest = term.magnitude;
  }
  return in_units(x, unit);
}

Affine FixedPointWriter::in_units(const Affine& x, const Coefficients& unit) {
  const Affine y = x.times(1 / unit);
  Coefficients error = y.error + magnitudes(y.offset - rounded(y.offset));
  const double reach = std::ceil(y.bound().greatest());
  NodeId sum;
  double slack = 1;
  for (const Affine::Term& term : y.terms) {
    // A byte loses next to nothing by a whole factor, which is much cheaper.
    const Coefficients lost = whole_error(term, term.scale);
    const bool is_whole = lost.greatest() <= std::max(1.0, reach * 0x1p-19);
    const double raise = raising(term.magnitude, term.scale, 0.5);
    const NodeId part =
        is_whole ? apply(Op::multiply, term.values, rounded(term.scale))
                 : requantize(apply(Op::multiply, term.values, raise), term.scale / raise);
    sum = sum ? graph_.map(Op::add, {sum, part}) : part;
    error = error + (is_whole ? lost : 1);
    slack += is_whole ? std::ceil(lost.greatest()) : 1;
  }
  sum = apply(Op::add, sum, rounded(y.offset));
  Range range{-reach - slack, reach + slack};
  const Coefficients low = rounded(clamped(y.low, range.low, HUGE_VAL));
  const Coefficients high = rounded(clamped(y.high, -HUGE_VAL, range.high));
  if (!low.are(range.low)) sum = apply(Op::max, sum, low);
  if (!high.are(range.high)) sum = apply(Op::min, sum, high);
  const auto moved = [](double end) {
    return std::isinf(end) ? 0 : std::abs(end - std::round(end));
  };
  error = error + each(moved, y.low) + each(moved, y.high);
  const double magnitude = std::max(magnitudes(low).greatest(), magnitudes(high).greatest());
  return {.terms = {{sum, magnitude, unit}}, .error = error * unit};
}

/// Whole multipliers and one shift, which is enough for sums of a few bytes.
NodeId FixedPointWriter::multiply_and_shift(const Affine& x, const Coefficients& zero_point) {
  const auto error_with = [&](double parts) {
    Coefficients error = magnitudes(x.offset * parts - rounded(x.offset * parts));
    for (const Affine::Term& term : x.terms) error = error + whole_error(term, term.scale * parts);
    return (error / parts + x.error).greatest();
  };
  const auto sum_with = [&](double parts, const Coefficients& addend) {
    NodeId sum;
    for (const Affine::Term& term : x.terms) {
      const NodeId part = apply(Op::multiply, term.values, rounded(term.scale * parts));
      sum = sum ? graph_.map(Op::add, {sum, part}) : part;
    }
    return apply(Op::add, sum, rounded(x.offset * parts) + addend);
  };
  const double parts =
      power_of_two_below(word / (x.bound() + magnitudes(zero_point) + 1).greatest());
  constexpr double close = 1.0 / 256;
  if (parts >= 1 && error_with(1) <= close) return sum_with(1, zero_point);
  const double error = parts >= 2 ? error_with(parts) : HUGE_VAL;
  if (!(error <= close)) return {};
  const double shift = std::log2(parts);
  if (error > negligible)
    return apply(Op::shift_right, sum_with(parts, (zero_point + 0.5) * parts), shift);
  // With factors such as 1/4 ties are common, so they go to even as the model says.
  const NodeId sum = sum_with(parts, 0);
  const NodeId is_odd = apply(Op::bit_and, apply(Op::shift_right, sum, shift), 1);
  const NodeId raised = apply(Op::add, sum, (zero_point + 0.5) * parts - 1);
  return apply(Op::shift_right, graph_.map(Op::add, {raised, is_odd}), shift);
}

/// A bias, a multiplier and a shift, as in TFLite. schedule/micro/rescale.h knows this form.
NodeId FixedPointWriter::rescale(const Affine& x, const Coefficients& zero_point) {
  const Affine::Term& term = x.terms[0];
  const double raise = raising(term.magnitude, term.scale, usual_error);
  const double magnitude = term.magnitude * raise;
  // A channel that training has killed has a tiny scale, and so a bias that no word holds. Its
  // offset's whole part is added afterwards, and if that is not enough, the term counts for
  // nothing.
  const auto fits = [&](double offset, double by) {
    return std::abs(offset / by) + magnitude <= word;
  };
  const Coefficients whole =
      each([&](double offset, double by) { return fits(offset, by) ? 0 : std::round(offset); },
           x.offset, term.scale / raise);
  const Coefficients rest = x.offset - whole;
  const Coefficients factor =
      each([&](double offset, double by) { return fits(offset, by) ? by : 0; }, rest,
           term.scale / raise);
  const Coefficients bias = each(
      [](double offset, double by) { return by == 0 ? 0 : std::round(offset / by); }, rest, factor);
  const auto error_of = [&](double by, double exact, double offset, double added) {
    if (by == 0) return std::abs(exact) * term.magnitude;
    const double first_rounding = shift_of(by) < 0 ? std::exp2(shift_of(by) - 1) : 0;
    return first_rounding + std::abs(offset - (added * by));
  };
  const Coefficients error = x.error + each(error_of, factor, term.scale, rest, bias);
  if (!(error.greatest() <= most_error) || !(x.bound().greatest() <= word / 2)) return {};
  const NodeId biased = apply(Op::add, apply(Op::multiply, term.values, raise), bias);
  return apply(Op::add, requantize(biased, factor), zero_point + whole);
}

NodeId FixedPointWriter::quantize(const Affine& x, const Coefficients& zero_point, DType dtype) {
  const Range limits = Range::of(dtype);
  const Coefficients low = clamped(rounded(x.low) + zero_point, limits.low, limits.high);
  const Coefficients high = clamped(rounded(x.high) + zero_point, limits.low, limits.high);
  const Affine::Term& first = x.terms[0];
  if (x.terms.size() == 1 && graph_[first.values].dtype == dtype && low.are(limits.low) &&
      high.are(limits.high)) {
    const Coefficients change = magnitudes(first.scale - 1) * first.magnitude + x.error;
    if ((change + magnitudes(x.offset + zero_point)).greatest() < 0.5) return first.values;
  }
  const Affine unclamped{.terms = x.terms, .offset = x.offset, .error = x.error};
  NodeId result = multiply_and_shift(unclamped, zero_point);
  if (!result) result = rescale(x.terms.size() == 1 ? unclamped : collapse(unclamped), zero_point);
  if (!result) return {};
  return graph_.convert(apply(Op::min, apply(Op::max, result, low), high), dtype);
}

}  // namespace ingot
