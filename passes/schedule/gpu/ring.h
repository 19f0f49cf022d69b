// How an operand's steps lie in shared memory.
#pragma once

#include "passes/schedule/gpu/grid.h"

namespace ingot::gpu {

constexpr int64_t swizzled_bytes = 128;

/// Where a byte lies within a line under the 128-byte swizzle, which permutes the line's chunks.
Index swizzled_byte(Builder& b, const Index& line, const Index& byte);

/// `mma` leaves a thread two neighbouring sums in every eight columns. If each 32 columns are
/// multiplied in this order, which is its own inverse, the thread has eight neighbours instead.
Index interleaved(const Index& column);
constexpr int interleaved_columns = 32;
constexpr int interleaved_run = 8;

/// Slots that the steps take in turn. Each holds `outer` rows or columns by `depth` along k.
struct Ring {
  /// In each of these, the eight lines that are read together fall into different banks.
  enum class Order : uint8_t {
    padded,    // a line is followed by a spare chunk
    swizzled,  // for `instruction::WarpgroupMma`: lines of 128 bytes, chunks permuted
  };

  int outer;
  int depth;
  int64_t slots;
  int element_bytes;
  bool k_major;
  Order order = Order::padded;
  bool interleaves = false;  // line i holds column `interleaved(i)`

  int halo = 0;  // lines that follow the `outer` ones, for a window that slides

  /// The swizzle repeats every eight lines, so each slot starts it afresh.
  int64_t lines() const { return k_major ? outer + round_up(halo, 8) : depth; }
  int64_t pitch() const {
    return (int64_t{k_major ? depth : outer} * element_bytes) +
           (order == Order::padded ? chunk_bytes : 0);
  }
  int64_t slot_bytes() const { return pitch() * lines(); }
  int64_t bytes() const { return slots * slot_bytes(); }
};

/// One step of one operand.
struct SharedTile {
  Value memory;
  Index start;  // in bytes
  Ring ring;

  Value at(Builder& b, const Index& outer, const Index& k) const;
  /// The same bytes, with k and the outer axis in each other's place.
  SharedTile transposed() const;
};

}  // namespace ingot::gpu
