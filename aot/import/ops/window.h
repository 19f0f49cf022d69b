// Sliding windows over tensors of logical shape [N, C, spatial...]: convolutions and pools. A
// channels-last format transposes into and out of these, which costs nothing.
#pragma once

#include <optional>

#include "aot/import/ops/value.h"

namespace ingot::ops {

/// One entry a spatial axis in each member.
struct Window {
  /// Strides and dilations of one, and no padding.
  explicit Window(Dims kernel_size);

  Dims kernel;
  Dims strides;
  Dims dilations;
  Indices before;  // padding
  Indices after;
  bool round_up = false;  // keeps a last window that overhangs the padding

  int rank() const { return static_cast<int>(kernel.size()); }
  /// How many input positions one window covers.
  int64_t span(int axis) const { return ((kernel[axis] - 1) * dilations[axis]) + 1; }
  /// Throws unless the members agree with each other, and with an input of this shape.
  void check(const Shape& input) const;
  /// Pads so that each output extent is the input's over the stride, rounded up.
  void pad_same(const Shape& input, bool extra_at_end = true);
  /// The spatial extents of the result.
  Shape output(const Shape& input) const;
};

/// Weights are [Co, C / groups, kernel...]. The result has the accumulator's dtype. Padding reads
/// as `fill`, or else as zero.
Value convolve(Value x, Value weights, const Window& window, int64_t groups,
               std::optional<Scalar> fill = {});
/// Weights are [C, Co / groups, kernel...]. Input position i and tap k meet at output position
/// i × stride + k × dilation - `window.before`; `spatial` gives the extents of the result.
Value convolve_transposed(Value x, Value weights, const Window& window, int64_t groups,
                          const Shape& spatial, std::optional<Scalar> fill = {});

/// Combines each window with `op`, in the dtype of `x`. Padding takes no part.
Value pool(Op op, Value x, const Window& window);
/// How many elements each window has, shaped to broadcast against the pooled result.
Value window_counts(Value x, const Window& window, DType dtype, bool count_padding);
Value average_pool(Value x, const Window& window, bool count_padding);
/// The i64 coordinates of each window's first maximum, one tensor a spatial axis.
Values max_pool_coordinates(Value x, const Window& window);

/// x / (bias + alpha × the sum of squares over neighbouring channels)^beta.
Value local_response_normalize(Value x, int64_t before, int64_t after, double bias, double alpha,
                               double beta);

}  // namespace ingot::ops
