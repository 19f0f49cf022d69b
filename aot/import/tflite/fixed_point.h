// The fixed-point functions that TFLite's integer kernels are defined by, rounding for rounding.
// Every value here is an i32 tensor.
#pragma once

#include "aot/import/ops/value.h"

namespace ingot::tflite {

using ops::Operand;
using ops::Value;

/// x × multiplier × 2^(shift - 31), rounded twice.
Value multiply_and_shift(Operand x, Operand multiplier, Operand shift);
/// x / 2^count, with ties away from zero.
Value rounding_shift(Value x, int count);
/// x × 2^count, saturated to a signed integer of `width` bits.
Value saturating_shift(Value x, int count, int width = 32);
/// Of a positive number.
Value leading_zeros(Value x);

/// A signed number of `width` bits, 16 or 32, with `whole` of them before the point.
struct Fixed {
  Value raw;
  int whole = 0;
  int width = 32;

  int fraction() const { return width - 1 - whole; }
};

Fixed operator*(const Fixed& a, const Fixed& b);
Fixed rescale(const Fixed& x, int whole);

/// For x <= 0. This and the next two have no whole bits.
Fixed exp_of_negative(const Fixed& x);
Fixed logistic(const Fixed& x);
Fixed tanh(const Fixed& x);
/// For x >= 1.
Fixed logarithm(const Fixed& x, int whole);

/// A number as multiplier × 2^(shift - 31).
struct Scaled {
  Value multiplier;
  Value shift;
};
/// For x > 0.
Scaled reciprocal(const Fixed& x);
/// Of an integer, taken to be at least 1.
Scaled inverse_root(Value x);

}  // namespace ingot::tflite
