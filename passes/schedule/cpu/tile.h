// The register tile at the heart of every CPU contraction. It holds rows × vectors sums for the
// whole reduction: each step loads the vectors, and multiplies them by each row with one matrix
// instruction, which takes that instruction's k elements of the depth.
#pragma once

#include <functional>
#include <vector>

#include "passes/schedule/cpu/instruction_choice.h"

namespace ingot::cpu {

struct TileShape {
  int rows = 0;
  int vectors = 0;
  int lanes = 0;

  int64_t width() const { return int64_t{lanes} * vectors; }
};

/// For each width, the tallest tile that the registers hold, and no more than `m` × `n` needs. Rows
/// that each need an address register are limited to 8.
std::vector<TileShape> tile_shapes(const Target& target, const MatrixInstruction& instruction,
                                   int64_t m, int64_t n, int most_rows = 8);

/// What a tile's loads cost. By default its columns stream from the second-level cache.
struct LoadCosts {
  double cycles = 0.05;  // that each adds, even where the products bound the step
  double bytes_per_cycle = 24;
};

/// One step of a tile, which reads `column_bytes` of memory for each of its columns.
double step_cycles(const MatrixInstruction& instruction, double rows, int64_t vectors,
                   int column_bytes, const LoadCosts& costs = {});

struct TileOperands {
  /// An element. Unless the instruction is elementwise, the i32 words of `steps_per_load` steps
  /// of its m rows from this one on.
  std::function<Value(int row, const Indices& k)> row;
  /// The instruction's B, in any type that converts to its own.
  std::function<Value(int vector, const Indices& k)> columns;
  /// Optional. Is called once for each run of `steps` steps from `k` on.
  std::function<void(const Indices& k, int64_t steps)> prefetch;
  /// Optional. For each vector, what the sums of all rows start from.
  Values initial;
  /// Optional. The length of the whole sum, if these steps are only a chunk of it.
  int64_t whole_depth = 0;
  int unroll = 4;        // a multiple of `steps_per_load`
  int unroll_whole = 9;  // so many steps, or fewer, make no loop
};

/// The sums over `extents` steps, row by row. They are f32 if the instruction's are f16.
Values multiply_tile(KernelWriter& writer, const TileShape& shape,
                     const MatrixInstruction& instruction, const Shape& extents,
                     const TileOperands& operands);

// The same three for ordinary arithmetic in one type.

inline std::vector<TileShape> tile_shapes(const Target& target, DType dtype, int64_t m, int64_t n,
                                          int most_rows = 8) {
  return tile_shapes(target, elementwise_instruction(target, dtype), m, n, most_rows);
}
inline double step_cycles(const Target& target, DType dtype, double rows, int64_t vectors,
                          int column_bytes) {
  return step_cycles(elementwise_instruction(target, dtype), rows, vectors, column_bytes);
}
inline Values multiply_tile(KernelWriter& writer, const TileShape& shape, DType dtype,
                            const Shape& extents, const TileOperands& operands) {
  return multiply_tile(writer, shape, elementwise_instruction(writer.problem.target, dtype),
                       extents, operands);
}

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
