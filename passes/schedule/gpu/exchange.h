// How threads, and blocks, put their partial results together. The order in which values are
// combined is fixed, so results repeat bit for bit.
#pragma once

#include <functional>

#include "passes/schedule/gpu/grid.h"

namespace ingot::gpu {

using Combine = std::function<Values(const Values&, const Values&)>;

/// Within a thread: combines the halves of each vector, until `lanes` are left.
Values join_lanes(Builder& b, Values partial, int lanes, const Combine& combine);

/// Among the threads of a block: by shuffles where the target has them, else by shared memory.
class Exchange {
 public:
  /// The threads that work together are `count` in number and `stride` apart; both are powers of 2.
  Exchange(KernelWriter& writer, Grid& grid, int64_t count, int64_t stride);

  /// Whether `count` neighbours pass their words through shared memory, where each thread of the
  /// block then has room for its own.
  static bool needs_memory(const GpuTraits& gpu, int64_t threads, int64_t count);

  /// Gives each of them the combination of all their values. Every thread must get here.
  Values all_reduce(Values values, const Combine& combine);

 private:
  Value shuffle(Value value, int mask);
  Values through_shared(const Values& values, int64_t count, int64_t stride,
                        const Combine& combine);

  KernelWriter& w_;
  Grid& grid_;
  int64_t count_;
  int64_t stride_;
  Value memory_;
  int64_t memory_bytes_ = 0;
};

/// Split-K: among the blocks that each take a part of one tile's sum. Each leaves its part in
/// memory, and whichever finishes last reads them all. No block ever waits for another.
class Split {
 public:
  static constexpr int64_t shared_bytes = 4;

  Split(KernelWriter& writer, Grid& grid, int64_t tiles, int64_t parts, int64_t part_bytes);

  Value part(const Index& tile, const Index& number) const;
  /// Runs `body` in the last of the tile's `count` blocks. Every thread must get here, after its
  /// stores.
  void when_last(const Index& tile, const Index& count, const std::function<void()>& body);

 private:
  Builder& b_;
  Grid& grid_;
  int64_t parts_;
  int64_t part_bytes_;
  Value workspace_;
  Value counters_;
  Value arrivals_;  // in shared memory
};

}  // namespace ingot::gpu
