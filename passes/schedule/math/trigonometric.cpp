// sin, cos and atan. Large angles are reduced in integers, so they keep their precision at any
// size.
#include <numbers>

#include "passes/schedule/math/coefficients.h"
#include "passes/schedule/math/functions.h"

namespace ingot::math {
namespace {

/// A fixed-point fraction in u32 words, the most significant first.
using Words = std::vector<Lanes>;

/// `count` words of a table from bit `offset` on. A barrel shifter finds them without a load.
Words window(std::span<const uint32_t> table, const Lanes& offset, size_t count) {
  Words words;
  for (const uint32_t word : table) words.push_back(offset.number(word));
  for (size_t step = (table.size() - count) / 2; step > 0; step /= 2) {
    const Lanes stays = equal(offset & (32.0 * static_cast<double>(step)), 0);
    for (size_t i = 0; i < count + step; ++i) words[i] = select(stays, words[i], words[i + step]);
  }
  const Lanes shift = offset & 31;
  Words result;
  for (size_t i = 0; i < count; ++i) {
    result.push_back((words[i] << shift) | ((words[i + 1] >> 1) >> (31 - shift)));
  }
  return result;
}

/// The fractional part of a fraction times an integer of one or two words.
Words multiply(const Words& fraction, const Lanes& integer) {
  Words product(fraction.size(), fraction[0].number(0));
  for (int place = 0; place < bytes(integer.dtype()) / 4; ++place) {
    const Lanes factor = (integer >> (32 * place)).to(DType::u32).to(DType::u64);
    Lanes carry = factor.number(0);
    for (int i = static_cast<int>(fraction.size()) - 1; i >= place; --i) {
      Lanes& digit = product[i - place];
      const Lanes sum = (fraction[i].to(DType::u64) * factor) + digit.to(DType::u64) + carry;
      digit = sum.to(DType::u32);
      carry = sum >> 32;
    }
  }
  return product;
}

/// An angle as `quarters` right angles, modulo four, plus `rest`.
struct Angle {
  Lanes quarters;
  Lanes rest;
};

/// For an angle that is not negative. Below 1 it is left as it is.
Angle reduce_in_integers(const Lanes& angle) {
  const FloatFormat format(angle);
  const Lanes word = angle.unsigned_bits();
  const Lanes digits = (word & (format.unit - 1)) | format.unit;
  const Lanes exponent = (word >> format.fraction_bits).to(DType::u32) - format.bias;
  // The bits of 1 / (2 pi) before the window would only add whole turns.
  Words turns = multiply(
      format.is_double ? window(turns_f64, exponent, 6) : window(turns_f32, exponent, 3), digits);

  const Lanes quarters = (turns[0] + 0x1p29) >> 30;
  turns[0] = turns[0] - (quarters << 30);
  // Summing a negative fraction's words would cancel, so it is complemented first.
  const Lanes sign = (turns[0].signed_bits() >> 31).unsigned_bits();
  Lanes sum = (turns.back() ^ sign).to(angle.dtype());
  for (size_t i = turns.size() - 1; i-- > 0;) {
    sum = fma(sum, 0x1p-32, (turns[i] ^ sign).to(angle.dtype()));
  }
  const Lanes rest = sum * (0x1p-31 * std::numbers::pi);

  const Lanes is_small = angle < 1;
  const Lanes nan_unless_finite = angle * 0;
  return {select(is_small, 0, quarters),
          select(is_small, angle, select(equal(sign, 0), rest, -rest) + nan_unless_finite)};
}

/// Cody and Waite's method, for f32 with fused products. Three parts hold 72 bits of a right angle.
Angle reduce_in_floats(const Lanes& angle) {
  constexpr double rounder = 0x1.8p23;
  const Lanes shifted = fma(angle, 2 / std::numbers::pi, rounder);
  const Lanes quarters = shifted - rounder;
  Lanes rest = angle;
  for (const double part : {0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50})
    rest = fma(quarters, -part, rest);
  return {shifted.unsigned_bits(), rest};
}

Value in_any_lane(Builder& b, Value conditions) {
  for (int count = b.type(conditions).lanes; count > 1; count = b.type(conditions).lanes) {
    const int half = (count + 1) / 2;
    conditions = b.compute(
        Op::bit_or, {b.extract(conditions, 0, half), b.extract(conditions, count - half, half)});
  }
  return conditions;
}

/// A CPU takes the slow way only for a vector with a large angle, and then only in those lanes.
Angle reduce(const Lanes& angle) {
  const CpuTraits& cpu = angle.target->cpu;
  if (angle.target->is_gpu() || !cpu.fma || cpu.microcontroller || angle.dtype() != DType::f32)
    return reduce_in_integers(angle);
  Builder& b = *angle.builder;
  constexpr double large = 0x1p16;
  const Angle quick = reduce_in_floats(angle);
  const Lanes is_large = large < angle;
  const Values parts = b.branch(
      in_any_lane(b, is_large.value),
      [&] {
        const Angle slow = reduce_in_integers(angle);
        return Values{select(is_large, slow.quarters, quick.quarters).value,
                      select(is_large, slow.rest, quick.rest).value};
      },
      [&] { return Values{quick.quarters.value, quick.rest.value}; });
  return {angle.with(parts[0]), angle.with(parts[1])};
}

Lanes sine(const Lanes& quarters, const Lanes& r) {
  const Lanes square = r * r;
  const Lanes result =
      select(equal(quarters & 1, 0), fma(r * square, polynomial(square, sin_f32, sin_f64), r),
             fma(square, polynomial(square, cos_f32, cos_f64), 1));
  return select(equal(quarters & 2, 0), result, -result);
}

}  // namespace

Lanes sin(const Lanes& x) {
  const auto [quarters, rest] = reduce(abs(x));
  return times_sign(sine(quarters, rest), x);
}

Lanes cos(const Lanes& x) {
  const auto [quarters, rest] = reduce(abs(x));
  return sine(quarters + 1, rest);
}

Lanes atan(const Lanes& x) {
  const Lanes a = abs(x);
  const Lanes t = select(a > 1, 1 / a, a);
  const Lanes square = t * t;
  const Lanes angle = fma(t * square, polynomial(square, atan_f32, atan_f64), t);
  return times_sign(select(a > 1, (std::numbers::pi / 2) - angle, angle), x);
}

}  // namespace ingot::math
