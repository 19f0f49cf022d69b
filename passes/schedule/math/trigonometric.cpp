// sin, cos and atan. Angles are reduced in integers, so they keep their precision at any size.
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
Angle reduce(const Lanes& angle) {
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
