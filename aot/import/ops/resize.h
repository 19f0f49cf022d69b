// Resampling onto a regular grid, one axis after another.
#pragma once

#include "aot/import/ops/value.h"

namespace ingot::ops {

struct Resize {
  enum class Filter : uint8_t { nearest, linear, cubic };
  /// Where output position o lies in the input.
  enum class Grid : uint8_t {
    half_pixel,            // (o + 0.5) / scale - 0.5
    half_pixel_symmetric,  // the same, centred when the output extent was rounded down
    half_pixel_or_first,   // the same, but 0 for an output of one element
    half_pixel_unshifted,  // (o + 0.5) / scale
    align_corners,         // o × (input - 1) / (output - 1)
    asymmetric,            // o / scale
    crop,                  // corners aligned to the region from `start` to `end`
  };
  enum class Rounding : uint8_t { half_down, half_up, down, up };

  struct Axis {
    int axis;
    Index extent;      // of the result
    double scale = 0;  // zero for the ratio of the extents
    double start = 0;  // for `Grid::crop`, as fractions of the input
    double end = 1;
    Value varying_scale;  // an f32 scalar, in place of `scale`
  };

  std::vector<Axis> axes;
  Filter filter = Filter::nearest;
  Grid grid = Grid::half_pixel;
  Rounding rounding = Rounding::half_down;  // for `Filter::nearest`
  double cubic_coefficient = -0.75;
  bool antialias = false;        // widens the filter when shrinking
  bool exclude_outside = false;  // taps outside the input get no weight, rather than the edge
  double outside = 0;            // the result where `Grid::crop` leaves the input
};

Value resize(Value x, const Resize& how);

/// The weight that cubic convolution gives to a sample at a distance, which is not negative.
Value cubic_weight(Value distance, double coefficient);

}  // namespace ingot::ops
