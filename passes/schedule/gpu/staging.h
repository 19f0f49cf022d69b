// Brings one operand of a product into shared memory, a step of k at a time, through a ring of
// slots. Whatever lies beyond an extent arrives as zero.
#pragma once

#include "passes/schedule/gpu/grid.h"
#include "passes/schedule/gpu/product.h"

namespace ingot::gpu {

/// One step of one operand in shared memory.
struct SharedTile {
  Value memory;
  Index start;  // in bytes, like the pitch
  int64_t pitch;
  int element_bytes;
  bool k_major;

  Value at(Builder& b, const Index& outer, const Index& k) const {
    return b.advance(memory, start + (k_major ? outer * pitch + k * element_bytes
                                              : k * pitch + outer * element_bytes));
  }
};

class Staging {
 public:
  /// Which part of the operand a block takes.
  struct Share {
    Index batch;
    Index tile;
    int outer;  // the tile's extent
    Index first_step;
  };

  Staging(KernelWriter& writer, const Grid& grid, const Product& product, const Product::Side& side,
          const Tiling& tiling, Share share, Value memory);

  const Product::Side& side() const { return side_; }
  int64_t ring_bytes() const { return slots_ * slot_bytes_; }
  SharedTile tile(const Index& step) const;

  /// For a side that is copied: starts a step, or one of its `parts`, on its way.
  void copy(const Index& step, int part = 0, int parts = 1);
  /// For the others: reads a step into registers, and later puts that in its slot.
  Values fetch(const Index& step);
  void put(const Index& step, const Values& fetched);
  /// For packed weights: asks for the steps from `first` on to be brought into the cache.
  void prefetch(int64_t first);

 private:
  /// A vector that this thread moves.
  struct Piece {
    Index outer;
    Index k;
    Indices guards;  // fail if the tile has fewer vectors than the block has threads
  };

  struct Source {
    Value pointer;
    Value present;  // no value if it always is
  };

  PackedConstant packed_weights() const;
  int64_t packed_depth() const;
  Source packed_at(const Index& outer, const Index& k, Indices guards) const;
  /// For a side that is packed or copied.
  Source source(const Index& step, const Piece& piece) const;
  Value load(const Source& from) const;
  /// The piece's point of the domain. The guards in `beyond` fail outside the extents.
  Indices point_of(const Index& step, const Piece& piece, Indices& beyond) const;
  Value read(const Index& step, const Piece& piece);

  KernelWriter& w_;
  const Grid& grid_;
  const Product& product_;
  const Product::Side& side_;
  const Tiling& tiling_;
  Share share_;
  Value memory_;
  int64_t slots_;
  int64_t slot_bytes_;
  int lanes_;
  std::vector<Piece> pieces_;
  Value weights_;
};

}  // namespace ingot::gpu
