// Multiplies the tiles in shared memory into sums that are held in registers: by `wgmma` four warps
// at a time, by `mma` a warp at a time, or by fused multiply-adds a thread at a time.
#pragma once

#include "passes/schedule/gpu/register_tile.h"
#include "passes/schedule/gpu/results.h"
#include "passes/schedule/gpu/software_pipeline.h"

namespace ingot::gpu {

/// Leaves the sums of a warp's fragments in shared memory. `unit` is its place along k, m and n.
void spill_fragments(Builder& b, const Tiling& tiling, const Index& lane, const Indices& unit,
                     const Values& sums, Value memory);

class Multiplier {
 public:
  Multiplier(KernelWriter& writer, Grid& grid, const Product& product, const Tiling& tiling);

  /// Waits for the last step, in all warps.
  Values finish(const Values& sums) const;
  Values zeros() const;
  /// Adds one step's product.
  Values multiply(Values sums, const SharedTile& rows, const SharedTile& columns,
                  const InterleavedCopies& copies) const;
  /// Leaves the sums in shared memory, as [unit along k][m][n].
  void spill(const Values& sums, Value memory) const;
  /// The sums of a tiling that interleaves its columns.
  std::vector<Run> runs(const Values& sums) const;

 private:
  instruction::Mma types() const {
    return {product_.dtype_of(product_.rows), product_.dtype_of(product_.columns)};
  }
  Values multiply_by_warp(Values sums, const SharedTile& rows, const SharedTile& columns,
                          const InterleavedCopies& copies) const;
  Values multiply_by_warpgroup(Values sums, const SharedTile& rows, const SharedTile& columns,
                               const InterleavedCopies& copies) const;

  Values multiply_by_thread(Values sums, const SharedTile& rows, const SharedTile& columns) const;
  ThreadLines own_rows() const;
  ThreadLines own_columns() const;

  KernelWriter& w_;
  Builder& b_;
  Grid& grid_;
  const Product& product_;
  const Tiling& tiling_;
  Index unit_m_, unit_n_, unit_k_;  // this thread's unit
  Value scratch_;                   // where `mma` is expanded
};

}  // namespace ingot::gpu
