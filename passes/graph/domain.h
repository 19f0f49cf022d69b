// Points of a domain, and how offsets move with them.
#pragma once

#include <vector>

#include "ir/access.h"

namespace ingot {

/// How far `offset` moves as an axis goes from 0 to 1, with all other variables at their least.
int64_t step_along(const Index& offset, int axis);

/// The extents of some of a domain's axes.
Shape extents_of(const Shape& domain, const std::vector<int>& axes);
/// Sets the coordinates of `axes` in `point` from a row-major position within their bounds.
void set_position(Indices& point, const Shape& domain, const std::vector<int>& axes,
                  const Index& position);
/// Guards that keep those coordinates of `point` below their extents.
Indices inside(const Indices& point, const Shape& domain, const std::vector<int>& axes);

}  // namespace ingot
