// A contraction as register tiles of one matrix instruction. The columns come in strips as wide as
// the instruction, so that weights are packed alike whatever the tile, and a tile's strips make a
// panel.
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
  MatrixInstruction instruction;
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
  int64_t task_work = 0;  // as `for_each_point` takes it
  /// Small weights stay in every worker's cache, so workers can keep to rows that they wrote.
  bool rows_first = false;
  bool prefetches = false;  // between them, a block's tiles fetch the next block
  /// A panel that the cache would not hold is taken in chunks of this much of the first reduced
  /// axis, each by all of a task's tiles. 0 if it is taken whole.
  int64_t chunk = 0;

  bool is_copied() const { return columns == Columns::copied || columns == Columns::transposed; }
  /// An instruction that takes k in groups gets a task's rows from `write_im2col`, and each panel
  /// passes over them all. Otherwise a tile reads its rows where they lie, and all panels pass by.
  bool uses_im2col() const { return !instruction.is_elementwise(); }
  /// The number of rows, which may be a run-time value.
  Index length() const;
  /// The batch axes that the column operand depends on.
  std::vector<int> column_batch() const;
  /// A panel's place among the packed strips of all batches.
  Index first_strip(const Indices& point, const Index& panel) const;
  /// With the zeros that fill the last step.
  int64_t depth() const { return round_up(contraction.size(k), instruction.k); }
  int step_depth() const { return steps_at_once * instruction.k; }
  /// The extents of the reduced axes, which im2col makes one, with the last counted in groups.
  Shape depth_in_groups(int size) const;
  /// A point with the coordinates along such axes.
  Indices with_k(Indices point, const Indices& coordinates) const;
  int64_t row_bytes() const { return depth() * bytes(instruction.a); }
  int panel_strips() const { return (tile.vectors + steps_at_once - 1) / steps_at_once; }
  int64_t width() const { return int64_t{panel_strips()} * tile.lanes; }
  int64_t panels() const { return ceil_div(contraction.domain[n].high(), width()); }
  /// The last panel of a run-time number of columns is read whole.
  int64_t strips() const {
    const Index& extent = contraction.domain[n];
    return extent.is_constant() ? ceil_div(extent.high(), tile.lanes) : panels() * panel_strips();
  }
  int64_t strip_bytes() const { return depth() * tile.lanes * bytes(panel_dtype); }
  int64_t panel_bytes() const { return panel_strips() * strip_bytes(); }
  int64_t blocks() const { return ceil_div(panels(), panels_per_block); }
  int64_t tiles() const { return ceil_div(contraction.size(m), tile.rows); }
};

/// Gives the axes their roles, and finds how the columns can be had. It chooses no tile.
Matmul analyse_matmul(const Problem& problem, const Contraction& contraction,
                      const MatrixInstruction& instruction);
/// As [batch..., strip, k..., lane, k within a lane]. Zeros fill the last strip and step.
PackedConstant pack_columns(const Problem& problem, const Matmul& matmul);

void write_matmul(KernelWriter& writer, const Matmul& matmul);

/// Rows as the instruction's A, `row_bytes` apart. If it takes two at once, their steps alternate.
struct Im2col {
  Value rows;
  /// For sums in f16, each row is scaled into range. This has the f32 factors that undo that.
  Value factors;
};

/// `count` rows from `first` on, of the batch at `point`. They are gathered into `scratch`, unless
/// they lie so already.
Im2col write_im2col(KernelWriter& writer, const Matmul& matmul, const Indices& point,
                    const Index& first, const Index& count, Value scratch);
/// The scratch memory that it needs for a task.
int64_t im2col_bytes(KernelWriter& writer, const Matmul& matmul);

}  // namespace ingot::cpu
