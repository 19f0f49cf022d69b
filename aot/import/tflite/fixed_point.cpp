#include "aot/import/tflite/fixed_point.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace ingot::tflite {
namespace {

double largest(int width) { return std::ldexp(1, width - 1) - 1; }

/// Constants are first rounded to 32 bits, and 1 saturates where there are no whole bits.
Fixed literal(const Fixed& like, int whole, double value) {
  const double wide = std::round(std::ldexp(value, 31 - whole));
  const double raw = std::min(std::round(std::ldexp(wide, like.width - 32)), largest(like.width));
  return {ops::full(like.raw.graph(), DType::i32, raw, {}), whole, like.width};
}

Fixed operator+(const Fixed& a, const Fixed& b) {
  expect(a.whole == b.whole, "the points of fixed-point terms line up");
  return {a.raw + b.raw, a.whole, a.width};
}

Fixed operator-(const Fixed& a, const Fixed& b) {
  expect(a.whole == b.whole, "the points of fixed-point terms line up");
  return {a.raw - b.raw, a.whole, a.width};
}

Fixed operator*(const Fixed& a, double fraction) { return a * literal(a, 0, fraction); }

Fixed with_raw(const Fixed& like, Value raw) { return {raw, like.whole, like.width}; }

/// Of numbers that are not negative, rounded up, without overflow.
Fixed midpoint(const Fixed& a, const Fixed& b) {
  return with_raw(a, (a.raw >> 1) + (b.raw >> 1) + ((a.raw | b.raw) & 1));
}

/// For -1/4 <= x < 0, by the Taylor series around -1/8.
Fixed exp_near_zero(const Fixed& x) {
  const Fixed d = x + literal(x, 0, 0.125);
  const Fixed square = d * d;
  const Fixed quarter_fourth = with_raw(x, rounding_shift((square * square).raw, 2));
  const Fixed doubled_tail = (quarter_fourth + square * d) * (1.0 / 3) + square;
  const Fixed centre = literal(x, 0, std::exp(-0.125));
  const Fixed sum = centre + centre * (d + with_raw(x, rounding_shift(doubled_tail.raw, 1)));
  return x.width == 32 ? sum : with_raw(x, minimum(sum.raw, largest(x.width)));
}

/// 2 / (1 + x) with two whole bits, by three steps of Newton's method.
Fixed two_over_one_plus(const Fixed& x) {
  const Fixed divisor = midpoint(x, literal(x, 0, 1));
  Fixed estimate = literal(x, 2, 48.0 / 17) + divisor * literal(x, 2, -32.0 / 17);
  for (int step = 0; step < 3; ++step) {
    estimate = estimate + rescale(estimate * (literal(x, 2, 1) - divisor * estimate), 2);
  }
  return estimate;
}

Fixed one_over_one_plus(const Fixed& x) {
  return rescale({two_over_one_plus(x).raw, 1, x.width}, 0);
}

}  // namespace

Value multiply_and_shift(Operand x, Operand multiplier, Operand shift) {
  return ops::apply(Op::requantize_double_rounding, {x, multiplier, shift});
}

Value rounding_shift(Value x, int count) {
  if (count <= 0) return x;
  if (count > 31) return x * 0;
  const double mask = std::ldexp(1, count) - 1;
  const Value threshold = std::floor(mask / 2) - (x >> 31);
  return (x >> count) + convert(less(threshold, x & mask), DType::i32);
}

Value saturating_shift(Value x, int count, int width) {
  if (count <= 0) return x;
  const double limit = largest(std::max(width - count, 1));
  return select(less(limit, x), largest(width),
                select(less(x, -limit), -largest(width) - 1, x << count));
}

Value leading_zeros(Value x) {
  Value count = ops::full(x.graph(), DType::i32, 31);
  for (int step = 16; step > 0; step /= 2) {
    const Value shift = convert(less(0, x >> step), DType::i32) * step;
    x = x >> shift;
    count = count - shift;
  }
  return count;
}

Fixed operator*(const Fixed& a, const Fixed& b) {
  const Value raw = a.width == 32 ? multiply_and_shift(a.raw, b.raw, 0)
                                  : minimum((a.raw * b.raw + (1 << 14)) >> 15, largest(16));
  return {raw, a.whole + b.whole, a.width};
}

Fixed rescale(const Fixed& x, int whole) {
  return {whole > x.whole ? rounding_shift(x.raw, whole - x.whole)
                          : saturating_shift(x.raw, x.whole - whole, x.width),
          whole, x.width};
}

Fixed exp_of_negative(const Fixed& x) {
  const double quarter = std::ldexp(1, x.fraction() - 2);
  const Value near_zero = (x.raw & (quarter - 1)) - quarter;
  const Value quarters = near_zero - x.raw;
  Fixed result = exp_near_zero(rescale(with_raw(x, near_zero), 0));
  // Each bit of what is left is one more factor.
  for (int power = -2; power < std::min(x.whole, 5); ++power) {
    const Value is_clear = equal(quarters & std::ldexp(1, x.fraction() + power), 0);
    result.raw = select(is_clear, result.raw, (result * std::exp(-std::ldexp(1, power))).raw);
  }
  if (x.whole > 5) result.raw = select(less(x.raw, -std::ldexp(32, x.fraction())), 0, result.raw);
  return with_raw(result, select(equal(x.raw, 0), largest(x.width), result.raw));
}

Fixed logistic(const Fixed& x) {
  const Fixed upper = one_over_one_plus(exp_of_negative(with_raw(x, -abs(x.raw))));
  const Value result = select(less(x.raw, 0), largest(x.width) - upper.raw, upper.raw);
  return with_raw(upper, select(equal(x.raw, 0), literal(x, 0, 0.5).raw, result));
}

Fixed tanh(const Fixed& x) {
  const Fixed decay = exp_of_negative({-abs(x.raw), x.whole + 1, x.width});
  const Fixed upper = rescale(two_over_one_plus(decay) - literal(x, 2, 1), 0);
  return with_raw(upper, select(equal(x.raw, 0), 0, select(less(x.raw, 0), -upper.raw, upper.raw)));
}

Fixed logarithm(const Fixed& x, int whole) {
  // x = r × 2^power with r near 2^(-1/4), in whichever of two ways gives the smaller r.
  const double root_half = std::sqrt(0.5);
  const double centre = std::sqrt(root_half);
  const int point = 30 - whole;
  const double quarter = std::ldexp(1, point - 2);
  const Value first_shift = leading_zeros(x.raw) - 1;
  const Value first = saturating_shift((Fixed{x.raw << first_shift} * root_half).raw, 1);
  const Value second_shift = leading_zeros((Fixed{x.raw} * root_half).raw) - 1;
  const Value second = select(less(first_shift, second_shift), largest(32), x.raw << second_shift);
  const Fixed r{minimum(first, second)};
  const Fixed power{maximum(((x.whole - 1 - first_shift) << point) + quarter,
                            ((x.whole - second_shift) << point) - quarter),
                    whole + 1};

  // A rational function of the distance from there.
  const Fixed distance = r - literal(r, 0, centre);
  const Fixed q = distance + distance;
  const Fixed square = q * q;
  const Fixed numerator = q * r + q * square * (11.0 / 240 / centre);
  const Fixed denominator_less_one =
      midpoint(r, literal(r, 0, centre)) *
          (literal(r, 0, (2 * centre) - (1 / centre)) + q + square * (0.05 / centre)) +
      q * (0.25 / centre);
  return rescale(power * std::numbers::ln2 +
                     rescale(numerator, whole + 1) * one_over_one_plus(denominator_less_one),
                 whole);
}

Scaled reciprocal(const Fixed& x) {
  const Value zeros = leading_zeros(x.raw);
  return {one_over_one_plus({(x.raw << zeros) & largest(32)}).raw, zeros - x.whole};
}

Scaled inverse_root(Value x) {
  // Whole pairs of bits are shifted, into the range from 2^27 to 2^29.
  const Value pairs = ((leading_zeros(x) - 1) >> 1) - 1;
  const Value normal = select(less(pairs, 0), x >> 2, x << (pairs * 2));
  const Fixed half{rounding_shift(normal >> 1, 1), 3};
  Fixed estimate = literal(half, 3, 1);
  for (int step = 0; step < 5; ++step) {
    const Fixed cube = rescale(estimate * estimate * estimate, 3);
    estimate = rescale(literal(half, 3, 1.5) * estimate - half * cube, 3);
  }
  const Value multiplier = (estimate * std::sqrt(0.5)).raw << maximum(pairs - 11, 0);
  const Value is_one = less_equal(x, 1);
  return {select(is_one, largest(32), multiplier), select(is_one, 0, minimum(pairs - 11, 0))};
}

}  // namespace ingot::tflite
