#include "aot/import/ops/cast.h"

#include <limits>

#include "aot/import/ops/functions.h"

namespace ingot::ops {
namespace {

constexpr int f32_mantissa_bits = 23;
constexpr int f32_bias = 127;
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

/// A signed float of at most a byte. Codes are those of the magnitude.
struct SmallFloat {
  enum class Specials : uint8_t { none, nan, nan_and_infinity, nan_for_negative_zero };
  int mantissa_bits;
  int bias;
  int sign_bit;
  int largest_code;
  Specials specials;
};
using Specials = SmallFloat::Specials;

SmallFloat format_of(DType dtype) {
  switch (dtype) {
    case DType::f8e4m3fn: return {3, 7, 0x80, 0x7e, Specials::nan};
    case DType::f8e4m3fnuz: return {3, 8, 0x80, 0x7f, Specials::nan_for_negative_zero};
    case DType::f8e5m2: return {2, 15, 0x80, 0x7b, Specials::nan_and_infinity};
    case DType::f8e5m2fnuz: return {2, 16, 0x80, 0x7f, Specials::nan_for_negative_zero};
    case DType::f4e2m1: return {1, 1, 0x8, 0x7, Specials::none};
    default: bug("{} is no small float", to_string(dtype));
  }
}

Value power_of_two(Value exponent) {
  return bitcast((exponent + f32_bias) << f32_mantissa_bits, DType::f32);
}

Value decode_float(Value code, const SmallFloat& format) {
  const Value size = code & (format.sign_bit - 1);
  // Subnormal numbers share the least normal exponent, and lack the leading one.
  const Value exponent = maximum(size >> format.mantissa_bits, 1);
  const Value digits = size - ((exponent - 1) << format.mantissa_bits);
  Value result =
      convert(digits, DType::f32) * power_of_two(exponent - (format.bias + format.mantissa_bits));
  result = select(less(format.largest_code, size), nan, result);
  if (format.specials == Specials::nan_and_infinity) {
    result = select(equal(size, format.largest_code + 1), std::numeric_limits<double>::infinity(),
                    result);
  }
  result = select(equal(code & format.sign_bit, 0), result, -result);
  if (format.specials != Specials::nan_for_negative_zero) return result;
  return select(equal(code, format.sign_bit), nan, result);
}

Value encode_float(Value x, const SmallFloat& format, bool saturate) {
  constexpr double beyond_every_format = 1 << 20;
  const Value size = minimum(abs(x), beyond_every_format);
  const Value exponent =
      maximum((bitcast(size, DType::i32) >> f32_mantissa_bits) - f32_bias, 1 - format.bias);
  // Digits that round up to the next power of two carry into the exponent by themselves.
  const Value digits =
      convert(round(size * power_of_two(format.mantissa_bits - exponent)), DType::i32);
  const bool has_overflow_code = !saturate && format.specials != Specials::none;
  const Value code = minimum(((exponent + (format.bias - 1)) << format.mantissa_bits) + digits,
                             format.largest_code + (has_overflow_code ? 1 : 0));
  const Value sign = (bitcast(x, DType::i32) >> 31) & format.sign_bit;
  switch (format.specials) {
    case Specials::none: return select(is_nan(x), format.sign_bit, code | sign);
    case Specials::nan: return select(is_nan(x), 0x7f, code) | sign;
    case Specials::nan_and_infinity: return select(is_nan(x), 0x7e, code) | sign;
    case Specials::nan_for_negative_zero: break;
  }
  return select(is_nan(x), format.sign_bit, select(equal(code, 0), code, code | sign));
}

constexpr int exponent_only_nan = 0xff;

Value decode_exponent_only(Value code) {
  // Code 0 is 2^-127, which is subnormal in f32.
  const Value pattern = maximum(code << f32_mantissa_bits, 1 << (f32_mantissa_bits - 1));
  return select(equal(code, exponent_only_nan), nan, bitcast(pattern, DType::f32));
}

Value encode_exponent_only(Value x, const CastOptions& options) {
  constexpr int one = 1 << f32_mantissa_bits;
  const int carry = options.rounding == CastOptions::Rounding::up        ? one - 1
                    : options.rounding == CastOptions::Rounding::nearest ? one / 2
                                                                         : 0;
  const Value code = (bitcast(abs(x), DType::i32) + carry) >> f32_mantissa_bits;
  return select(is_nan(x), exponent_only_nan,
                minimum(code, exponent_only_nan - (options.saturate ? 1 : 0)));
}

/// To a byte or f32.
Value decode(Value x) {
  const Value byte = bitcast(x, DType::u8);
  switch (x.dtype()) {
    case DType::i4: return bitcast(byte << 4, DType::i8) >> 4;
    case DType::u4: return byte & 0xf;
    case DType::f8e8m0: return decode_exponent_only(convert(byte, DType::i32));
    default: return decode_float(convert(byte, DType::i32), format_of(x.dtype()));
  }
}

Value encode(Value x, DType dtype, const CastOptions& options) {
  if (is_integer(dtype)) return convert(x, DType::i32) & 0xf;
  if (dtype == DType::f8e8m0) return encode_exponent_only(convert(x, DType::f32), options);
  return encode_float(convert(x, DType::f32), format_of(dtype), options.saturate);
}

}  // namespace

Value cast(Value x, DType dtype, const CastOptions& options) {
  if (x.dtype() == dtype) return x;
  if (is_storage_only(x.dtype())) x = decode(x);
  if (!is_storage_only(dtype)) return convert(x, dtype);
  return bitcast(convert(encode(x, dtype, options), DType::u8), dtype);
}

}  // namespace ingot::ops
