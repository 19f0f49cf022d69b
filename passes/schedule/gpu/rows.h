// Groups whose time goes into moving memory: elementwise work, pooling, depthwise convolution,
// GEMV, softmax and norms. Each is a set of rows; a row has its reductions, and
// then a result for each of its columns.
#pragma once

#include <bit>
#include <optional>
#include <vector>

#include "passes/schedule/gpu/dimension.h"
#include "passes/schedule/writer/generator.h"

namespace ingot::gpu {

/// What holds for such a group however threads share it.
struct Rows {
  /// Nothing for a group that needs an order among its points, or has none.
  static std::optional<Rows> of(const Problem& problem);

  Dimension rows;
  Dimension columns;
  std::vector<Dimension> reduced;  // for each reduction
  /// Memory is contiguous along a row, so lanes and neighbouring threads share one. Otherwise they
  /// take neighbouring rows.
  bool along = false;
  int element_bytes = 4;  // of the tensor that decided this
  int lanes = 1;          // at most
};

struct Sharing {
  int lanes = 1;
  int slices = 1;  // threads that share a row
  int teams = 1;   // such sets of threads in a block
  int repeat = 1;  // rows that a thread takes, which are neighbours along the second fastest axis
  int splits = 1;  // blocks that share a row, as in split-K

  int threads() const { return slices * teams; }
  int shuffle_rounds() const { return std::countr_zero(static_cast<unsigned>(slices)); }
  /// How many teams the grid needs.
  int64_t work(const Rows& rows) const {
    return rows.rows.size() / (int64_t{rows.along ? 1 : lanes} * repeat);
  }
  int lanes_along(const Rows& rows, const Dimension& dimension) const {
    return rows.along ? dimension.whole_lanes(lanes) : 1;
  }
  /// A thread's trips along a reduction or the columns, and how many of them are written out.
  int64_t trips(const Rows& rows, const Dimension& dimension) const {
    return ceil_div(dimension.size(), int64_t{lanes_along(rows, dimension)} * slices * splits);
  }
  int64_t unrolled(const Rows& rows, const Dimension& dimension) const;
};

void write_rows(KernelWriter& writer, const Rows& rows, const Sharing& sharing);
Candidates row_candidates(const Problem& problem);

}  // namespace ingot::gpu
