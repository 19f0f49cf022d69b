// Quantized tensors as ONNX's operators pass them: integers, then a scale, then a zero point.
#pragma once

#include "aot/import/onnx/call.h"

namespace ingot::onnx {

struct Quantized {
  Value values;
  Value scale;
  Value zero_point;
};

/// The real tensor that quantized values stand for. A scale that is a vector runs along `axis`;
/// with `block`, each of its elements serves that many positions there.
Value dequantized(const Call& call, const Quantized& x, int64_t axis, int64_t block = 0);
/// The same for inputs `first`, `first + 1` and `first + 2`.
Value dequantized_input(const Call& call, int first, int64_t axis = 1);
/// Quantizes with the scale at input `scale_input` and the zero point after it. Without a zero
/// point, the dtype is that of input 0.
Value requantized(const Call& call, Value real, int scale_input);
/// To u8, over the range from the least element to the greatest, which takes in zero.
Quantized quantize_dynamically(Value x);

}  // namespace ingot::onnx
