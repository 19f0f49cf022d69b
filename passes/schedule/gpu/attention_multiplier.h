// The two products in a step of attention, by `mma` or by multiply-adds, and where they leave a
// thread's queries and keys.
#pragma once

#include <memory>

#include "passes/schedule/gpu/attention.h"

namespace ingot::gpu {

/// A thread's scores are vectors, which belong to its queries in turn. Every thread of the block
/// must get to each product.
class AttentionMultiplier {
 public:
  /// `exponentials` is the block's tile for them.
  static std::unique_ptr<AttentionMultiplier> of(KernelWriter& writer, Grid& grid,
                                                 const Attention& attention, const Tiling& tiling,
                                                 const SharedTile& exponentials);
  virtual ~AttentionMultiplier() = default;

  virtual Values score(const SharedTile& queries, const SharedTile& keys) = 0;
  /// Adds the product of the values and some vectors that lie as the scores do.
  virtual Values mix(const Values& exponentials, const SharedTile& values, Values sums) = 0;
  /// Leaves the sums in shared memory, as [unit along k][m][n].
  virtual void spill(const Values& sums, Value memory) = 0;

  Index unit_k;
  Indices own_queries;  // within the block's
  Indices own_keys;     // within the step's, for each of a query's vectors; they use the lane
  int lanes = 1;        // of those vectors
  Values zeros;         // the sums at the start
  int sums_run = 1;     // they belong to the queries in turn, this many at a time
};

}  // namespace ingot::gpu
