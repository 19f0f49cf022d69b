// Conversions that round once and saturate, from the machine's, which do neither for every pair.
#include <cmath>

#include "ir/error.h"
#include "passes/schedule/math/functions.h"

namespace ingot::math {
namespace {

constexpr int half_rebias = (127 - 15) << 23;

bool converts_f16(const Target& target) { return target.is_gpu() || target.cpu.converts_f16; }

Lanes from_f16(const Lanes& x) {
  if (converts_f16(*x.target)) return x.to(DType::f32);
  const Lanes word = x.unsigned_bits().to(DType::i32);
  const Lanes rest = word & 0x7fff;
  const Lanes normal =
      (rest << 13) + select(rest >= 0x7c00, rest.number(2 * half_rebias), half_rebias);
  const Lanes magnitude =
      select(rest < 0x400, rest.to(DType::f32) * 0x1p-24, normal.as(DType::f32));
  return times_sign(magnitude, (word << 16).as(DType::f32));
}

/// Drops the lowest bits of a float's pattern, with ties going to even.
Lanes drop_bits(const Lanes& word, int count) {
  return (word + ((1 << (count - 1)) - 1) + ((word >> count) & 1)) >> count;
}

Lanes to_f16(const Lanes& x) {
  if (converts_f16(*x.target)) return x.to(DType::f16);
  const Lanes magnitude = at_most(abs(x), 0x1p16);
  // Floats next to 0.5 are as far apart as subnormal f16 values, so the addition rounds.
  const Lanes subnormal = (magnitude + 0.5).unsigned_bits() & 0x7ff;
  const Lanes normal = drop_bits(magnitude.unsigned_bits() - half_rebias, 13);
  const Lanes rest = select(is_number(x), select(magnitude < 0x1p-14, subnormal, normal), 0x7e00);
  return (rest | ((x.unsigned_bits() >> 16) & 0x8000)).to(DType::u16).as(DType::f16);
}

Lanes from_bf16(const Lanes& x) { return (x.unsigned_bits().to(DType::u32) << 16).as(DType::f32); }

Lanes to_bf16(const Lanes& x) {
  if (x.target->backend == Backend::cuda && x.target->gpu.sm >= 80) return x.to(DType::bf16);
  const Lanes word = x.unsigned_bits();
  return select(is_number(x), drop_bits(word, 16), (word >> 16) | 0x40)
      .to(DType::u16)
      .as(DType::bf16);
}

/// An f32 whose last bit is odd if it is inexact, so that rounding it again to f16 is correct.
Lanes round_to_odd(const Lanes& x) {
  if (x.dtype() == DType::f64) {
    const Lanes nearest = x.to(DType::f32);
    const Lanes back = nearest.to(DType::f64);
    const Lanes toward_zero = nearest.unsigned_bits() - (abs(back) > abs(x)).to(DType::u32);
    return select(equal(back, x), nearest, (toward_zero | 1).as(DType::f32));
  }
  Lanes odd = x;
  for (int reach = 24; is_integer(x.dtype()) && reach < bits(x.dtype()); reach += 14) {
    const Lanes dropped = x.integer((int64_t{1} << (reach - 10)) - 1);
    const Lanes is_large = abs(x).unsigned_bits() >= std::ldexp(1, reach);
    odd = select(is_large, (x | ((x & dropped) + dropped)) & ~dropped, odd);
  }
  return odd.to(DType::f32);
}

Lanes saturate(const Lanes& x, DType dtype) {
  if (x.target->backend == Backend::cuda && x.dtype() == DType::f32 && bits(dtype) == 8)
    return x.to(dtype);
  const double limit = std::ldexp(1, bits(dtype) - (is_signed(dtype) ? 1 : 0));
  const Lanes above =
      is_signed(dtype) ? at_least(select(is_number(x), x, 0), -limit) : select(x > 0, x, 0);
  if (bits(dtype) < 32) return at_most(above, limit - 1).to(DType::i32).to(dtype);
  // A float may not hold the greatest integer.
  return select(x >= limit, limit, above.to(dtype));
}

}  // namespace

Lanes convert(const Lanes& x, DType dtype) {
  const DType from = x.dtype();
  if (from == dtype || x.as_literal()) return x.to(dtype);
  expect(!is_storage_only(from) && !is_storage_only(dtype), "storage-only types are not converted");
  if (from == DType::f16) return convert(from_f16(x), dtype);
  if (from == DType::bf16) return convert(from_bf16(x), dtype);
  // An integer that f32 rounds is infinite in f16.
  if (dtype == DType::f16) return to_f16(is_float(from) ? round_to_odd(x) : x.to(DType::f32));
  if (dtype == DType::bf16) return to_bf16(round_to_odd(x));
  return is_float(from) && is_integer(dtype) ? saturate(x, dtype) : x.to(dtype);
}

}  // namespace ingot::math
