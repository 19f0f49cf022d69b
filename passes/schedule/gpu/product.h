// A contraction as a GPU multiplies it: in tiles that pass through shared memory.
#pragma once

#include <optional>

#include "passes/schedule/contraction.h"
#include "passes/schedule/generator.h"
#include "passes/schedule/gpu/dimension.h"
#include "passes/schedule/gpu/grid.h"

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

  Side rows;
  Side columns;
  Dimension batch;
  Dimension k;
  size_t rank = 0;  // of the result's axes and the reduced ones together
  DType accumulator = DType::f32;
  DType dtype = DType::f32;  // in shared memory
  bool mma = false;
  bool stores_along_rows = false;  // the result is contiguous along m rather than n
  int store_lanes = 1;             // at most
};

/// A block multiplies a tile of m() × n(), `depth` at a time. Its units are warps with `mma` and
/// threads without; those along k each take a share of every step.
struct Tiling {
  /// How many vectors of the result a thread works on at once.
  static constexpr int64_t batch_of_stores = 4;

  int unit_m, unit_n;
  int units_m, units_n, units_k;
  int depth = 0;
  int ahead = 1;   // steps that are being copied while one is multiplied
  int splits = 1;  // blocks that share a tile's k

  int m() const { return unit_m * units_m; }
  int n() const { return unit_n * units_n; }
  int threads(const Product& product) const {
    return units_m * units_n * units_k * (product.mma ? 32 : 1);
  }
  /// For one block, by the bounds.
  int64_t steps(const Product& product) const {
    return ceil_div(product.k.size(), int64_t{depth} * splits);
  }

  /// The bytes from one line of a side's shared tile to the next, and those of a whole step.
  int64_t pitch(const Product& product, const Product::Side& side, int outer) const;
  int64_t slot_bytes(const Product& product, const Product::Side& side, int outer) const;
  int64_t slots(const Product& product, const Product::Side& side) const;
  /// The finished sums take the operands' place: a matrix for each unit along k.
  int64_t sums_pitch() const { return int64_t{n() + 8} * 4; }
  int64_t shared_bytes(const Product& product) const;
  int store_lanes(const Product& product) const;
};

void write_product(KernelWriter& writer, const Product& product, const Tiling& tiling);
Candidates product_candidates(const Problem& problem);

}  // namespace ingot::gpu
