// 3 × 3 convolution of stride 1 by Winograd's minimal filtering. A square of `size` × `size`
// results comes from a patch of (`size` + 2)² inputs with as many multiplications, not 9 a result.
// Patches and weights are transformed, each position of a patch is one matrix product over the
// channels, and the products are transformed back.
#pragma once

#include <array>

#include "passes/schedule/contraction.h"
#include "passes/schedule/cpu/tile.h"

namespace ingot::cpu {

struct Winograd {
  Contraction contraction;
  std::array<int, 2> spatial{};  // axes of the domain
  std::array<int, 2> taps{};
  int channel = 0;

  int size = 0;  // 2 or 4
  TileShape tile;
  int64_t tiles_per_block = 0;  // a block's patches are transformed together, and stay in cache

  int points() const { return (size + 2) * (size + 2); }
  int64_t channels() const { return contraction.domain[channel].constant(); }
  int64_t columns() const { return contraction.size(contraction.n); }
  int64_t panels() const { return ceil_div(columns(), tile.width()); }
  /// The extents of the M axes, counted in squares.
  Dims squares() const;
  int64_t tiles() const { return ceil_div(element_count(squares()), tile.rows); }
  int64_t blocks() const { return ceil_div(tiles(), tiles_per_block); }
};

void write_winograd(KernelWriter& writer, const Winograd& winograd);

/// The three transforms, along one axis of a patch, and of [3, 3, panel, n] weights into
/// [panel, point, n].
Values transform_inputs(KernelWriter& writer, const Values& line);
Values transform_products(KernelWriter& writer, const Values& line);
Tensor transform_weights(const Tensor& weights, int size);

}  // namespace ingot::cpu
