// Folds any number of parallel axes onto a GPU's three. The result respects every limit and visits
// each point exactly once; it pads, or loops within the kernel, only when nothing else fits.
#pragma once

#include <array>
#include <cstdint>

#include "ir/access.h"
#include "ir/target.h"

namespace ingot::gpu {

using Triple = std::array<int64_t, 3>;

struct Folding {
  Triple sizes{1, 1, 1};  // the first varies fastest
  int64_t trips = 1;      // of a loop within the kernel
  /// These are over axes 0 to 2 for the launch's, and axis 3 for the trip.
  Indices coordinates;
  Indices guards;
};

/// The last of `axes` varies fastest.
Folding fold(const Dims& axes, const Triple& limits);

/// The most threads that a block of one dimension may have.
int64_t max_threads(const LaunchLimits& limits);
/// The limits on a grid of such blocks.
Triple grid_limits(const LaunchLimits& limits, int64_t threads);

}  // namespace ingot::gpu
