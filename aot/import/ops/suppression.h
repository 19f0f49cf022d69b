// Greedy non-maximum suppression, as a loop of fixed shapes.
#pragma once

#include "aot/import/ops/value.h"

namespace ingot::ops {

/// Opposite corners, each [batch, boxes, 2]. A box whose corners are out of order overlaps nothing.
struct Boxes {
  Value low;
  Value high;
};

struct Suppression {
  Boxes boxes;
  Value scores;         // [batch, classes, boxes]
  Value candidates;     // booleans of that shape: the boxes that take part
  Value iou_threshold;  // a scalar: a box goes if its intersection over union is above this
  Index capacity;       // the most boxes that a class may keep
  /// Optional: an i64 scalar that lowers `capacity`. With it, the loop ends once no box is left.
  Value limit;
};

/// The numbers of the boxes that each class keeps, best first and then -1: i64 [batch, classes,
/// capacity]. Of equal scores the first wins. `depth` counts the loops around the caller.
Value suppress(const Suppression& problem, int depth);

}  // namespace ingot::ops
