// The one row of a matrix-vector product, where that is a norm which the group computes itself. The
// whole block finds its statistics, and leaves it in shared memory for all of the block's teams.
#pragma once

#include "passes/graph/contraction.h"
#include "passes/schedule/gpu/grid.h"

namespace ingot::gpu {

class NormalisedRow {
 public:
  /// All of a thread's elements are written out, and stay in registers.
  static constexpr int64_t most_elements = 16;

  NormalisedRow(KernelWriter& writer, Grid& grid, const Contraction& contraction);

  /// Such as the norm's scale and bias, which need not wait for earlier kernels.
  void read_constants_ahead();
  /// Every thread must get here.
  void compute();
  Value load(const Index& position, int lanes, const Indices& guards);

 private:
  /// Neighbouring elements that this thread computes.
  struct Piece {
    Index first;
    Index positions;  // with the lane
    Indices guards;
  };

  KernelWriter& w_;
  Grid& grid_;
  const Contraction& contraction_;
  int lanes_;
  std::vector<Piece> pieces_;
  Value memory_;
};

}  // namespace ingot::gpu
