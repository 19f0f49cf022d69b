// A tensor that a loop carries, and whose extents change from trip to trip. It lies in the corner
// of a tensor that keeps its shape, and the loop carries the extents beside that.
#pragma once

#include "aot/import/ops/sizes.h"

namespace ingot::ops {

class Ragged {
 public:
  /// Along `axes` the extents may change, up to those of `capacity`. `inner` is for the loop's
  /// body.
  Ragged(LoopBuilder& loop, Sizes& inner, Value initial, const Shape& capacity, Dims axes);

  /// As a trip finds it.
  Value current() const { return current_; }
  /// A call fails if this passes the capacity. Appending to `current` writes only what is new.
  void update(Value next);
  /// After the loop is finished. `outer` is for the graph around it.
  Value result(Sizes& outer) const;
  /// The same where the extents are known.
  Value result(const Shape& shape) const;

 private:
  LoopBuilder* loop_;
  Dims axes_;
  Value storage_;
  Values extents_;  // one for each of the axes
  Value current_;
};

}  // namespace ingot::ops
