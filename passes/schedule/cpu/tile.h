// The register tile at the heart of every CPU contraction. It holds rows × vectors sums for the
// whole reduction: each step loads the vectors, and multiplies them by one element of each row.
#pragma once

#include <functional>
#include <vector>

#include "passes/schedule/writer/writer.h"

namespace ingot::cpu {

struct TileShape {
  int rows = 0;
  int vectors = 0;
  int lanes = 0;

  int64_t width() const { return int64_t{lanes} * vectors; }
};

/// For each width, the tallest tile that the registers hold, and no more than `m` × `n` needs. Rows
/// that each need an address register are limited to 8.
std::vector<TileShape> tile_shapes(const Target& target, DType accumulator, int64_t m, int64_t n,
                                   int most_rows = 8);

/// One step of a tile, whose vectors have elements of `column_bytes` in memory.
double step_cycles(const Target& target, DType accumulator, double rows, int64_t vectors,
                   int column_bytes);

struct TileOperands {
  std::function<Value(int row, const Indices& k)> row;
  std::function<Value(int vector, const Indices& k)> columns;
  /// Optional. Is called once for each run of `steps` steps from `k` on.
  std::function<void(const Indices& k, int64_t steps)> prefetch;
  /// They are words of narrow integers, for the dot product.
  bool are_words = false;
};

/// The sums over `extents`, row by row.
Values multiply_tile(KernelWriter& writer, const TileShape& shape, DType accumulator,
                     const Shape& extents, const TileOperands& operands);

/// Weights are usually far away. This fetches part `share` of `shares` of the `depth` ×
/// `step_bytes` bytes at `next`, in pace with a tile's steps, so memory is busy all the while.
struct Lookahead {
  Value next;
  Index share;
  int64_t shares;
  int64_t depth;
  int64_t step_bytes;

  void fetch(Builder& b, const Index& step, int64_t steps) const;
};

}  // namespace ingot::cpu
