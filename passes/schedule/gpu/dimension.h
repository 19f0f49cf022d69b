// Several axes of a domain, walked as one.
#pragma once

#include <vector>

#include "ir/access.h"

namespace ingot::gpu {

class Dimension {
 public:
  Dimension() = default;
  /// Orders `axes` so that the one along which `offset` moves least varies fastest. Axis a of the
  /// domain is axis `first_axis + a` of the offset.
  Dimension(const Shape& domain, std::vector<int> axes, const Index& offset, int first_axis = 0);

  const std::vector<int>& axes() const { return axes_; }
  const Dims& dims() const { return dims_; }
  /// The number of positions, by the bounds and with the padding.
  int64_t size() const { return element_count(dims_); }
  /// The same, less those at the end that a run-time extent leaves unused.
  Index used() const;
  /// The length of the fastest axis, with its padding.
  int64_t run() const { return dims_.empty() ? 1 : dims_.back(); }
  /// Whether `offset` moves by one element along the fastest axis.
  bool is_contiguous(const Index& offset) const;
  /// The most lanes, up to the power of two `limit`, that divide the fastest axis's extent.
  int whole_lanes(int limit) const;

  /// Lengthens the fastest axis, so that a vector of `lanes` never straddles two of its runs.
  void pad(int lanes);
  /// Sets these axes of `point`, and adds the guards that keep them within their extents.
  void place(const Index& position, Indices& point, Indices& guards) const;
  /// The inverse of `place`.
  Index position(const Indices& point) const;
  /// Adds guards that fail only if all `count` positions from `count × tile` on are outside.
  void guard_tile(const Index& tile, int64_t count, Indices& guards) const;

 private:
  std::vector<int> axes_;  // slowest first
  Shape extents_;
  Dims dims_;
  int first_axis_ = 0;
};

/// 0, 1, ..., count - 1.
std::vector<int> all_axes(size_t count);

/// The guards without the lane, wherever all lanes of a vector pass or fail together.
Indices for_whole_vector(Indices guards, int lanes);

}  // namespace ingot::gpu
