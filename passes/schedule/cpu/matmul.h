// A contraction as register tiles. The columns come in strips one vector wide, so that weights are
// packed alike whatever the tile, and a tile's strips make a panel.
#pragma once

#include <vector>

#include "passes/graph/contraction.h"
#include "passes/schedule/cpu/tile.h"

namespace ingot::cpu {

struct Matmul {
  /// How the column operand reaches the tile.
  enum class Columns : uint8_t {
    packed,      // rearranged into strips at build time
    copied,      // the same at run time, into scratch memory
    transposed,  // the same from an operand that is contiguous along the depth
    in_place,    // read where it lies
  };

  Contraction contraction;
  std::vector<int> batch;  // all result axes but those below
  std::vector<int> m;      // these count as one
  int n;                   // the axis that fills the vectors
  std::vector<int> k;      // in the order of the rows' memory
  Columns columns;
  DType panel_dtype;

  /// Each vector of the tile holds 1, 2 or 4 steps of that many times fewer columns, so that few
  /// columns fill it. `tile` counts such vectors, and that many of them make a strip.
  int steps_at_once = 1;
  TileShape tile;
  int64_t panels_per_block = 0;  // a block of panels stays in cache while all rows pass by
  int64_t tiles_per_task = 0;
  /// Small weights stay in every worker's cache, so workers can keep to rows that they wrote.
  bool rows_first = false;

  bool is_copied() const { return columns == Columns::copied || columns == Columns::transposed; }
  /// The product of some extents, of which only the first may be a run-time value.
  Index length(const std::vector<int>& axes) const;
  /// The batch axes that the column operand depends on.
  std::vector<int> column_batch() const;
  int64_t depth() const { return contraction.size(contraction.k); }
  int panel_strips() const { return (tile.vectors + steps_at_once - 1) / steps_at_once; }
  int64_t width() const { return int64_t{panel_strips()} * tile.lanes; }
  int64_t panels() const { return ceil_div(contraction.domain[n].high(), width()); }
  int64_t strips() const { return ceil_div(contraction.domain[n].high(), tile.lanes); }
  int64_t panel_bytes() const { return depth() * width() * bytes(panel_dtype); }
  int64_t tiles() const { return ceil_div(contraction.size(m), tile.rows); }
};

void write_matmul(KernelWriter& writer, const Matmul& matmul);

}  // namespace ingot::cpu
