// The end of a tiled product. Each thread finishes and stores whole vectors: those that it holds,
// or else those that it takes from shared memory, however the multiplier had scattered the sums.
#pragma once

#include "passes/schedule/gpu/product.h"

namespace ingot::gpu {

/// Neighbouring sums that a thread holds, and the first one's place within the tile.
struct Run {
  Index m, n;
  Value sums;
};

class Results {
 public:
  /// `block` is the batch, the tile along m, that along n, and the split. The sums will lie in
  /// `memory` as [unit along k][m][n]. For attention, each row of them is followed by the running
  /// maximum and the denominator of its softmax.
  Results(KernelWriter& writer, Grid& grid, const Product& product, const Tiling& tiling,
          Indices block, Value memory);

  /// Guards that fail if a run-time extent leaves the block nothing to do.
  Indices wanted() const;
  /// Says that only the first `count` splits take part, and so get to `finish`.
  void use_splits(const Index& count) { splits_ = count; }
  void read_ahead(bool constants_only);
  /// Every thread must get here, once it has put its sums in place.
  void finish();
  /// The same for a tiling that ends in registers.
  void read_ahead(const std::vector<Run>& runs, bool constants_only);
  void finish(const std::vector<Run>& runs);

 private:
  /// A vector of the result.
  struct Output {
    Index m, n;  // within the tile
    Indices in_tile;
    Indices point;
    Indices guards;
    Value sums;  // if the thread holds them
  };
  /// A vector's sums over some of k; for attention, also their maximum and denominator.
  using Part = Values;

  Output output(const Index& m, const Index& n, const Indices& in_tile) const;
  Output output(const Index& trip) const;
  std::vector<Output> outputs(const std::vector<Run>& runs) const;
  void for_each_batch(const std::function<void(const std::vector<Output>&)>& body);
  Part load(Value sums, Value softmax, Value mask);
  Part join(const std::vector<Part>& parts);
  Part block_sum(const Output& out);
  void define(const Output& out, Value own);
  void store(std::span<const Output> outputs, const std::function<Part(const Output&)>& sum_of);
  void store_all(const std::function<Part(const Output&)>& sum_of);
  void finish_in_last_block();
  int alignment() const { return std::min(chunk_bytes, 4 * lanes_); }

  KernelWriter& w_;
  Builder& b_;
  Grid& grid_;
  const Product& p_;
  const Tiling& t_;
  bool attends_;
  Indices block_;
  Value memory_;
  int lanes_;
  int64_t stores_;  // by each thread
  Index splits_;    // those that have some of k
};

}  // namespace ingot::gpu
