#include "aot/import/ops/functions.h"

#include <cmath>
#include <numbers>

namespace ingot::ops {
namespace {

Value expm1(Value x) { return apply(Op::expm1, {x}); }
Value log1p(Value x) { return apply(Op::log1p, {x}); }
Value atan(Value x) { return apply(Op::atan, {x}); }

/// For f32 and f64. A zero has a sign too.
Value with_sign_of(Value magnitude, Value x) {
  const Value word = bitcast(x, integer_dtype(bits(x.dtype()), true));
  return select(less(word, 0), -magnitude, magnitude);
}

/// Above this, x² + 1 is x² in every float type, and x² might overflow.
constexpr double huge = 1e9;

/// By squaring, so that results beyond a float's digits stay exact.
Value integer_power(Value base, Value exponent) {
  Value result = full(base.graph(), base.dtype(), 1);
  Value square = base;
  // An exponent of 64 or more overflows unless the base is 0, 1 or -1, where its parity decides.
  constexpr int exponent_bits = 6;
  for (int bit = 0; bit < exponent_bits; ++bit) {
    result = select(equal(exponent & (1 << bit), 0), result, result * square);
    square = square * square;
  }
  result = select(less(exponent, 1 << exponent_bits), result, result * square);
  return select(less(exponent, 0) & ~equal(abs(base), 1), 0, result);
}

}  // namespace

Value is_nan(Value x) { return ~equal(x, x); }

Value sign(Value x) {
  const Value positive = select(less(0, x), 1, x);
  return is_float(x.dtype()) || is_signed(x.dtype()) ? select(less(x, 0), -1, positive) : positive;
}

Value floor_modulo(Value a, Value b) {
  const Value remainder = a % b;
  if (!is_float(a.dtype()) && !is_signed(a.dtype())) return remainder;
  const Value opposed = (less(remainder, 0) & less(0, b)) | (less(0, remainder) & less(b, 0));
  return select(opposed, remainder + b, remainder);
}

Value power(Value base, Value exponent) {
  if (is_float(base.dtype())) {
    const Value wide = widen(base);
    Value result = apply(Op::pow, {wide, convert(exponent, wide.dtype())});
    // A large odd integer becomes an even float.
    if (is_integer(exponent.dtype()))
      result = select(equal(exponent & 1, 0), result, with_sign_of(abs(result), wide));
    return convert(result, base.dtype());
  }
  if (!is_float(exponent.dtype())) return integer_power(base, exponent);
  const Value rounded = power(convert(base, DType::f32), exponent);
  const Value is_whole = equal(floor(exponent), exponent);
  return select(is_whole, integer_power(base, convert(exponent, DType::i32)),
                convert(rounded, base.dtype()));
}

Value power(Value base, double exponent) {
  if (exponent == 1) return base;
  if (exponent == 2) return base * base;
  if (exponent == 3) return base * base * base;
  if (exponent == 4) return power(base * base, 2);
  if (is_float(base.dtype()) && exponent == -1) return 1 / base;
  // The reciprocal comes first, since the square may be subnormal where the result is finite.
  if (is_float(base.dtype()) && exponent == -2) return power(1 / base, 2);
  const bool is_large_and_odd =
      std::abs(exponent) > 0x1p24 && std::abs(std::fmod(exponent, 2)) == 1;
  const DType real = base.dtype() == DType::f64 ? DType::f64 : DType::f32;
  return power(base, full(base.graph(), is_large_and_odd ? DType::i64 : real, exponent));
}

Value tan(Value x) { return sin(x) / cos(x); }
Value asin(Value x) { return atan(x / sqrt((1 - x) * (1 + x))); }
Value acos(Value x) { return 2 * atan(sqrt((1 - x) / (1 + x))); }

// These two halve x, since exp(x) overflows before they do.
Value sinh(Value x) {
  const Value rising = expm1(x * 0.5);
  const Value falling = expm1(x * -0.5);
  return (rising - falling) * ((rising + falling) * 0.5 + 1);
}

Value cosh(Value x) {
  const Value root = exp(abs(x) * 0.5);
  const Value half = root * 0.5 * root;
  return half + 0.25 / half;
}

Value asinh(Value x) {
  const Value size = abs(x);
  const Value square = size * size;
  return with_sign_of(select(less(size, huge), log1p(size + square / (1 + sqrt(1 + square))),
                             log(size) + std::numbers::ln2),
                      x);
}

Value acosh(Value x) {
  const Value excess = x - 1;
  return select(less(x, huge), log1p(excess + sqrt(excess) * sqrt(x + 1)),
                log(x) + std::numbers::ln2);
}

Value atanh(Value x) { return 0.5 * (log1p(x) - log1p(-x)); }

Value relu(Value x) { return maximum(x, 0); }
Value leaky_relu(Value x, Operand slope) { return select(less(x, 0), x * slope, x); }
Value elu(Value x, double alpha) { return select(less(x, 0), expm1(x) * alpha, x); }
Value hard_sigmoid(Value x, double alpha, double beta) { return clip(x * alpha + beta, 0, 1); }
Value hard_swish(Value x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }
Value swish(Value x, double alpha) { return x * sigmoid(alpha == 1 ? x : x * alpha); }
Value softplus(Value x) { return relu(x) + log1p(exp(-abs(x))); }
Value softsign(Value x) { return x / (abs(x) + 1); }

Value gelu(Value x) { return x * 0.5 * (apply(Op::erf, {x * (1 / std::numbers::sqrt2)}) + 1); }

Value gelu_tanh(Value x) {
  const double slope = std::sqrt(2 / std::numbers::pi);
  return x * 0.5 * (tanh(x * (x * x * (0.044715 * slope) + slope)) + 1);
}

}  // namespace ingot::ops
