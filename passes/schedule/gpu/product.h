// A contraction as a GPU multiplies it: in tiles that pass through shared memory.
#pragma once

#include <optional>

#include "passes/graph/contraction.h"
#include "passes/schedule/gpu/dimension.h"
#include "passes/schedule/gpu/ring.h"
#include "passes/schedule/writer/generator.h"
#include "passes/schedule/writer/reduction.h"

namespace ingot::gpu {

/// What holds for a contraction whatever the tiling.
struct Product {
  /// An operand, and how it reaches shared memory.
  struct Side {
    Contraction::Operand operand;
    Dimension outer;      // its rows, or its columns
    bool packed = false;  // weights, rearranged at build time
    bool copied = false;  // its bytes move unchanged and asynchronously, not through registers
    bool k_major = true;  // in shared memory, k varies fastest
    int lanes = 1;        // that one thread moves at a time
    DType stored = DType::f32;
  };

  /// Nothing if the group is no contraction that tiles can serve.
  static std::optional<Product> of(const Problem& problem);
  static Product of(const Problem& problem, const Contraction& contraction, bool packs_columns);

  /// The same with a sliding window, if it is a convolution that can have one.
  std::optional<Product> sliding(const Problem& problem) const;
  /// The k that comes at some position in the order of the steps.
  Index k_at(const Index& position) const;

  /// The part of each tap's share of a step that may hold channels.
  int64_t used_depth(int64_t depth) const {
    return taps == 1
               ? depth
               : std::min(depth / taps, round_up(domain[k.axes().back()].high(), unit_depth()));
  }
  /// The k that a warp, or without `mma` a thread, takes at once.
  int unit_depth() const { return mma ? 2 * chunk_bytes / bytes(dtype) : 4; }
  double weight_bytes() const {
    return format ? static_cast<double>(format->byte_size()) / format->depth / format->columns
                  : bytes(dtype);
  }
  /// The type of an operand in shared memory. Bytes keep their own sign.
  DType dtype_of(const Side& side) const { return bytes(dtype) == 1 ? side.stored : dtype; }
  /// Pads k, so that it can be moved in vectors.
  void set_k(Dimension dimension);
  Side stored_side(const Problem& problem, const Contraction::Operand& operand,
                   Dimension outer) const;

  Side rows;
  Side columns;
  NodeIds matrices;                    // the columns' node, and that of a twin
  std::optional<WeightFormat> format;  // if they are packed, and quantized
  Dimension batch;
  Dimension k;
  int k_lanes = 1;
  Shape domain;  // the result's axes, then the reduced ones
  DType accumulator = DType::f32;
  DType dtype = DType::f32;  // in shared memory
  bool mma = false;
  bool stores_along_rows = false;  // the result is contiguous along m rather than n
  int store_lanes = 1;             // at most

  /// Above 1, a step brings 128 bytes of each pixel's channels, and multiplies them once for each
  /// tap along the image's last axis, a line further on each time. `rows.outer` is then padded
  /// along that axis, and `pixels` numbers the lines, which the padding has too.
  int taps = 1;
  Dimension pixels;
};

/// A block multiplies a tile of m() × n(), `depth` at a time. Its units are warps with `mma` and
/// threads without; those along k each take a share of every step.
struct Tiling {
  int unit_m, unit_n;
  int units_m, units_n, units_k;
  int depth = 0;
  int ahead = 1;   // steps that are being copied while one is multiplied
  int splits = 1;  // blocks that share a tile's k
  /// Four warps down the rows multiply as one, by `wgmma`, and the weights come in bulk.
  bool by_warpgroups = false;
  /// A step's `wgmma` runs on through the next step's barrier, which takes one more slot.
  bool runs_on = false;
  int matrices = 1;          // with 2, each has half of the tile's columns
  bool interleaves = false;  // its columns, as `interleaved` says
  /// Each thread finishes the sums that it holds. Otherwise they pass through shared memory.
  bool ends_in_registers = false;
  /// The vectors of the result whose loads go out together: before the sums, if that is all of
  /// them.
  int64_t batch_of_stores = 4;

  int m() const { return unit_m * units_m; }
  int n() const { return unit_n * units_n; }
  int result_columns() const { return n() / matrices; }
  int threads(const Product& product) const {
    return units_m * units_n * units_k * (product.mma ? 32 : 1);
  }
  /// For one block, by the bounds.
  int64_t steps(const Product& product) const {
    return ceil_div(product.k.size(), int64_t{depth} * splits);
  }
  /// What a step adds to each sum. Four products on tensor cores count as one addition.
  int64_t additions(const Product& product) const {
    return depth / units_k / (product.mma ? 4 : 1);
  }
  Summation summation(const Product& product) const {
    return Summation::of_tile(product.accumulator, steps(product) * additions(product));
  }
  /// The registers that a thread's sums take: a blocked sum has a total beside its accumulator.
  int sum_registers(const Product& product) const {
    return unit_m * unit_n / (product.mma ? 32 : 1) * (summation(product).is_blocked() ? 2 : 1);
  }

  /// The batches, the tiles along m and along n, and the splits.
  Dims blocks(const Product& product) const;
  /// Whether each split has some of k, and they do not overfill the device.
  bool may_split(const Product& product, const GpuTraits& gpu) const;

  Ring ring(const Product& product, const Product::Side& side, int outer) const;
  Ring rows_ring(const Product& product) const {
    Ring result = ring(product, product.rows, m());
    result.depth /= product.taps;
    result.halo = product.taps - 1;
    return result;
  }
  Ring columns_ring(const Product& product) const {
    Ring result = ring(product, product.columns, n());
    result.interleaves = interleaves;
    return result;
  }
  /// The finished sums take the operands' place: a matrix for each unit along k.
  int64_t sums_pitch() const { return int64_t{n() + (interleaves ? 4 : 8)} * 4; }
  Index sum_offset(const Index& unit_k, const Index& row, const Index& column) const {
    return (unit_k * m() + row) * sums_pitch() + column * 4;
  }
  int64_t sums_bytes() const { return ends_in_registers ? 0 : sums_pitch() * m() * units_k; }
  int64_t shared_bytes(const Product& product) const;
  int store_lanes(const Product& product) const;
};

void write_product(KernelWriter& writer, const Product& product, const Tiling& tiling);
Candidates product_candidates(const Problem& problem);

}  // namespace ingot::gpu
