// Affine quantization: real = (integer - zero point) × scale. Scales and zero points broadcast
// against the data, and an absent zero point is zero.
#pragma once

#include "aot/import/ops/value.h"

namespace ingot::ops {

/// Along `axis`, each scale and zero point serves `size` positions.
struct Blocks {
  int axis = 0;
  int64_t size = 1;
};

struct QuantizeOptions {
  Blocks blocks;
  bool ties_away = false;  // from zero; otherwise they go to even
  bool saturate = true;    // as in `CastOptions`, for 8-bit floats. Integers always do.
};

/// Divides, rounds, adds the zero point and saturates.
Value quantize(Value x, Value scale, Value zero_point, DType dtype,
               const QuantizeOptions& options = {});
/// The result has the dtype of `scale`, widened.
Value dequantize(Value x, Value scale, Value zero_point, const Blocks& blocks = {});

/// Bytes less their zero point, as i32. A product of two of these is computed on the bytes.
Value subtract_zero_point(Value x, Value zero_point);

/// The first `count` numbers along the last axis, whose bytes hold them lowest bits first.
Value unpack_bits(Value packed, int64_t width, int64_t count);

}  // namespace ingot::ops
