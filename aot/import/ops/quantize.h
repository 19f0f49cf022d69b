// Affine quantization: real = (integer - zero point) × scale. Scales and zero points broadcast
// against the data, and an absent zero point is zero.
#pragma once

#include "aot/import/ops/window.h"

namespace ingot::ops {

/// Divides, rounds halves to even, adds the zero point and saturates.
Value quantize(Value x, Value scale, Value zero_point, DType dtype, bool saturate = true);
/// The result has the dtype of `scale`, widened.
Value dequantize(Value x, Value scale, Value zero_point);

/// Exact i32 sums of (x - x_zero) × (weights - weights_zero). Where `x_zero` is a Constant node and
/// the weights have no zero point, the contraction reads the 8-bit operands as they are.
/// `weights_zero` is a scalar, or has one element an output channel.
Value integer_convolve(Value x, Value x_zero, Value weights, Value weights_zero,
                       const Window& window, int64_t groups);
Value integer_matmul(Value a, Value a_zero, Value b, Value b_zero);

}  // namespace ingot::ops
