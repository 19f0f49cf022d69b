// What an operator demands of variable lengths. A demand that is proved costs nothing, and one that
// can never be met throws `Error`. Any other fails the calls that break it, and names the node.
#pragma once

#include <string>

#include "aot/import/ops/value.h"

namespace ingot::ops {

/// `x`, for calls in which `margin` is not negative. Other calls still run to their end, so what
/// follows must stay inside its tensors whatever the margin is.
Value require_not_negative(Value x, const Index& margin, const std::string& failure);

/// The same for calls in which a boolean scalar is true.
Value require(Value x, Value condition, const std::string& failure);

/// Whether the ranks are equal, and no two extents always differ.
bool may_conform(const Shape& a, const Shape& b);
/// `x` with extents that must equal its own, but are written differently.
Value conform(Value x, const Shape& shape);
Value conform(Value x, int64_t axis, const Index& extent);

/// As `broadcast_shapes`, for operands that are then conformed to the result, as `broadcast` does.
Shape common_shape(const Shape& a, const Shape& b);
/// Conforms the extents that are not always 1, and repeats an axis in calls where it is 1. `shape`
/// ends `ignored` axes before the last of `x`.
Value conform_for_broadcast(Value x, const Shape& shape, int ignored = 0);
/// `x` broadcast as if against a tensor of `shape`.
Value broadcast_both_ways(Value x, const Shape& shape);

}  // namespace ingot::ops
