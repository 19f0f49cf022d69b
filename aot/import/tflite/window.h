// Sliding windows over channels-last tensors, with TFLite's two kinds of padding.
#pragma once

#include "aot/import/ops/window.h"
#include "aot/import/tflite/file.h"

namespace ingot::tflite {

class Windows {
 public:
  /// `input` is [N, spatial..., C]. No dilations means none.
  Windows(const Shape& input, schema::Padding padding, Dims kernel, Dims strides,
          Dims dilations = {});

  const ops::Window& geometry() const { return geometry_; }
  /// [N, spatial...] of the result.
  Shape positions() const;
  /// Reads `channel` at the node's first axes, as in `positions`, and at taps from `first_tap`.
  Access access(const Index& channel, int first_tap, Scalar fill) const;

 private:
  Shape channels_first_;
  ops::Window geometry_;
};

}  // namespace ingot::tflite
