// The layers that fused and quantized operators are built around.
#pragma once

#include "aot/import/onnx/call.h"
#include "aot/import/ops/window.h"

namespace ingot::onnx {

/// The window that a node's attributes describe, over an input of this shape.
ops::Window window_of(const Call& call, const Shape& input, const Dims& kernel);
/// The spatial extents of convolution weights.
Dims kernel_of(Value weights);

/// These take operands that may have been dequantized, and then multiply the integers. Results are
/// in the accumulator's float type.
Value convolve_items(const Call& call, const Item& x, const Item& weights);
Value multiply_items(const Call& call, const Item& a, const Item& b, bool transpose_a = false,
                     bool transpose_b = false);

}  // namespace ingot::onnx
