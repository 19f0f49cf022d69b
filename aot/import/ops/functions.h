// Element-wise functions that are built from the scalar operations, in forms that neither overflow
// nor cancel where the function itself is well behaved.
#pragma once

#include "aot/import/ops/value.h"

namespace ingot::ops {

Value is_nan(Value x);
Value sign(Value x);
/// The remainder that has the divisor's sign.
Value floor_modulo(Value a, Value b);
/// Any mix of dtypes; the result has that of `base`.
Value power(Value base, Value exponent);
/// Small whole exponents become products and quotients, with the special values of C's `pow`.
Value power(Value base, double exponent);

Value tan(Value x);
Value asin(Value x);
Value acos(Value x);
Value sinh(Value x);
Value cosh(Value x);
Value asinh(Value x);
Value acosh(Value x);
Value atanh(Value x);

Value relu(Value x);
Value leaky_relu(Value x, Operand slope);
Value elu(Value x, double alpha);
Value hard_sigmoid(Value x, double alpha, double beta);
Value hard_swish(Value x);
Value swish(Value x, double alpha = 1);
Value softplus(Value x);
Value softsign(Value x);
Value gelu(Value x);
Value gelu_tanh(Value x);

}  // namespace ingot::ops
