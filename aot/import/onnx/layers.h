// The layers that fused and quantized operators are built around.
#pragma once

#include "aot/import/onnx/call.h"
#include "aot/import/ops/window.h"

namespace ingot::onnx {

/// The window that a node's attributes describe, over an input of this shape.
ops::Window window_of(const Call& call, const Shape& input, const Dims& kernel);
/// The spatial extents of convolution weights.
Dims kernel_of(Value weights);

/// With the window and the groups that the call's attributes give. The results of these two are
/// as wide as their sums.
Value convolve_as(const Call& call, Value x, Value weights);
Value matmul_turned(Value a, Value b, bool transpose_a, bool transpose_b);

}  // namespace ingot::onnx
