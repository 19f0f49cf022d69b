// Greedy non-maximum suppression, as a sort and a loop of fixed shapes. The loop's work follows the
// number of candidates and of kept boxes, not that of all boxes.
#pragma once

#include "aot/import/ops/value.h"

namespace ingot::ops {

/// What a box's two pairs of numbers are.
enum class BoxFormat : uint8_t {
  ordered_corners,  // the low and the high one; a box with them out of order overlaps nothing
  any_corners,      // any two that are opposite
  centre_and_size,
};

struct Suppression {
  Value boxes;  // [batch, boxes, 4]
  BoxFormat format;
  Value scores;         // [batch, classes, boxes]
  Value candidates;     // booleans of that shape: the boxes that take part
  Value iou_threshold;  // a scalar: a box goes if its intersection over union is above this
  Index capacity;       // the most boxes that a class may keep
  Value limit;          // optional: an i64 scalar that lowers `capacity`
  std::optional<Index> most_candidates;  // of any class, if that is known to be fewer than all
};

/// For each class: i32 [batch, classes].
Value count_candidates(Value candidates);

/// The numbers of the boxes that each class keeps, best first and then -1: i64 [batch, classes,
/// capacity]. Of equal scores the first wins. `depth` counts the loops around the caller.
Value suppress(const Suppression& problem, int depth);

}  // namespace ingot::ops
