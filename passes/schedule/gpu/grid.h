// The frame of every GPU kernel: its launch size, its place in the order of kernels, and its shared
// memory.
#pragma once

#include <functional>

#include "passes/schedule/writer/generator.h"

namespace ingot::gpu {

/// The widest load or store.
inline constexpr int chunk_bytes = 16;

/// The shared memory that the driver takes for each block.
inline constexpr int64_t reserved_shared_bytes = 1024;
/// With dependent launch, grids of up to this many blocks for each compute unit are spread evenly.
inline constexpr int64_t most_even_rounds = 6;

/// The shared memory for each of `rounds` blocks that together fill half of a compute unit.
int64_t even_share(const GpuTraits& gpu, int64_t rounds);

class Grid {
 public:
  /// A block of `threads` for each point of `blocks`, whose last axis varies fastest.
  Grid(KernelWriter& writer, Dims blocks, int64_t threads);

  /// Writes `body` for one block. Until it calls `when_ready`, it may touch only constants and
  /// shared memory, since earlier kernels may still be running.
  void for_each_block(const PointBody& body);
  /// Waits for the earlier kernels, then runs `body` if the guards hold and the loops around the
  /// kernel allow it, or else `otherwise`. Every thread must get here: a kernel that ends early
  /// would let those after it overtake those before it.
  void when_ready(
      const Indices& guards, const std::function<void()>& body,
      const std::function<void()>& otherwise = [] {});

  const Index& thread() const { return thread_; }
  int64_t threads() const { return threads_; }
  /// More shared memory, aligned to 128 bytes.
  Value allocate(int64_t bytes);
  void barrier() { w_.b.emit(instruction::Barrier{}); }

 private:
  void spread_evenly(int64_t rounds, const PointBody& body);
  void fold_onto_launch(const PointBody& body);
  void take_turn();

  KernelWriter& w_;
  Dims blocks_;
  int64_t threads_;
  Index thread_;
};

}  // namespace ingot::gpu
