// Multiplies tiles in shared memory without tensor cores: each thread adds to a small tile of sums
// in its registers.
#pragma once

#include "passes/schedule/gpu/ring.h"

namespace ingot::gpu {

/// A thread's rows or columns. Neighbouring threads read neighbouring chunks of shared memory,
/// which for a k-major tile are neighbouring lines.
struct ThreadLines {
  int count;
  Index unit;  // the thread's place among the `units` that share the lines from `first` on
  int units;
  bool k_major;
  Index first = 0;

  /// How many of them lie side by side.
  int run() const { return k_major ? 1 : std::min(count, 4); }
  Index position(int i) const {
    return first + (unit + i / run() * int64_t{units}) * run() + i % run();
  }
};

/// A thread's lines at each of four k.
Values load_lines(Builder& b, DType dtype, const SharedTile& tile, const ThreadLines& lines,
                  const Index& k);

/// Adds the products of such rows and columns to the sums, which are a vector for each row.
Values multiply_lines(KernelWriter& writer, const Values& rows, const Values& columns, Values sums);

/// Leaves those sums in shared memory, where `pitch` bytes lie between rows.
void store_lines(Builder& b, Value memory, int64_t pitch, const ThreadLines& rows,
                 const ThreadLines& columns, const Values& sums);

}  // namespace ingot::gpu
