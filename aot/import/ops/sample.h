// Reads an image at fractional positions that tensors give.
#pragma once

#include "aot/import/ops/resize.h"

namespace ingot::ops {

struct Sampling {
  /// What lies outside the image.
  enum class Border : uint8_t {
    zeros,
    edge,
    mirror_at_centres,  // of the outermost pixels
    mirror_at_rims,
  };

  Shape shape;      // of the result
  Indices leading;  // the image's batch and channel; `loaded(k)` stands for `indices[k]`
  Values indices;
  Values positions;  // in pixels, one float tensor a spatial axis; all broadcast to `shape`
  Resize::Filter filter = Resize::Filter::linear;
  Border border = Border::zeros;
  Op combine = Op::add;  // of the weighted neighbours
};

/// The image is [N, C, spatial...]. A filtered result has the dtype of the positions.
Value sample(Value image, const Sampling& how);

}  // namespace ingot::ops
