// How a product's weights lie in a GPU's memory. The layout depends on the matrix and the target,
// never on the tile or the number of rows, so all entry points share one copy.
#pragma once

#include "passes/schedule/gpu/product.h"

namespace ingot::gpu {

/// Weights of 8 or 16 bits, in blocks of 32 `interleaved` columns by 128 swizzled bytes of k. Such
/// a block is what `wgmma` wants in shared memory, so it comes in one bulk copy, and any other
/// reader still finds a whole cache line of one column.
struct Panels {
  static constexpr int block_columns = interleaved_columns;

  int64_t batches;
  int64_t columns;
  int64_t depth;
  int element_bytes;

  /// Whether `wgmma` could take the matrix, and panels would not be largely padding.
  bool suit(const GpuTraits& gpu) const;

  int64_t block_depth() const { return swizzled_bytes / element_bytes; }
  int chunk_elements() const { return chunk_bytes / element_bytes; }
  int64_t blocks_along_k() const { return ceil_div(depth, block_depth()); }
  int64_t blocks_along_n() const { return ceil_div(columns, block_columns); }
  /// The last is all zeros, if a step could reach beyond k.
  int64_t blocks() const;
  Index block_of(const Index& batch, const Index& column, const Index& k) const;
  Index line_of(const Index& batch, const Index& column, const Index& k) const;
  /// The batch, the column and the k at a place in one of a block's lines.
  Indices element_at(const Index& block, const Index& line, const Index& place) const;
  /// From a k within a line to its place there, and back.
  Index swizzle(const Index& line, const Index& k) const;
};

/// A product's packed columns, of which `matrix` chooses between twins. Floats are in panels where
/// those suit, and otherwise [batch][n][k]. Quantized ones have only a `start`, and their format.
class WeightLayout {
 public:
  WeightLayout(KernelWriter& writer, const Product& product, bool needs_panels);

  bool is_in_panels() const { return is_in_panels_; }
  /// The extent of k, up to which a column is filled with zeros.
  int64_t depth() const { return matrix_.depth; }
  int64_t block_depth() const { return matrix_.block_depth(); }

  Value start(const Index& matrix) const;
  /// A pointer to a weight, which the rest of its aligned 16 bytes along k follow.
  Value at(const Index& matrix, const Index& batch, const Index& column, const Index& k) const;
  /// A pointer to a block, which those further along k follow. A bulk copy has no guard, so for
  /// columns that do not exist it is some other block.
  Value block_at(const Index& matrix, const Index& batch, const Index& column,
                 const Index& k) const;
  /// The same where k may lie beyond the last block, which gives a block of zeros.
  Value block_or_zeros_at(const Index& matrix, const Index& batch, const Index& column,
                          const Index& k) const;

 private:
  PackedConstant packed(const Graph& graph, const Product& product, NodeId matrix) const;

  Builder& b_;
  Panels matrix_;
  bool is_in_panels_;
  Values weights_;
};

}  // namespace ingot::gpu
