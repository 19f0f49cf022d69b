// Brings one operand of a product into shared memory, a step of k at a time, through a ring of
// slots. Whatever lies beyond an extent arrives as zero.
#pragma once

#include "passes/schedule/gpu/dequantize.h"
#include "passes/schedule/gpu/weight_layout.h"

namespace ingot::gpu {

class Staging {
 public:
  /// Which part of the operand a block takes.
  struct Share {
    Index batch;
    Index tile;
    Index first_step;
  };

  Staging(KernelWriter& writer, Grid& grid, const Product& product, const Product::Side& side,
          const Ring& ring, Share share, Value memory);

  const Product::Side& side() const { return side_; }
  bool dequantizes() const { return side_.packed && product_.format; }
  /// How many values `fetch` gives.
  int64_t pieces() const { return std::ssize(pieces_); }
  SharedTile tile(const Index& step) const;

  /// For a side that is copied: starts a step, or one of its `parts`, on its way.
  void copy(const Index& step, int part = 0, int parts = 1);
  /// Waits for a step that comes in bulk. Other copies are awaited in groups.
  void await(const Index& step);
  /// For the others: reads a step into registers, and later puts that in its slot.
  Values fetch(const Index& step);
  void put(const Index& step, const Values& fetched);
  /// For packed weights: asks for the steps from `first` to below `end` to be brought into the
  /// cache.
  void prefetch(int64_t first, int64_t end);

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

  bool slides() const { return ring_.halo > 0; }
  int64_t step_depth() const { return int64_t{ring_.depth} * (ring_.halo + 1); }
  bool comes_in_bulk() const {
    return weights_ && side_.copied && ring_.order == Ring::Order::swizzled;
  }
  /// Twins have half of a tile each. These give the matrix and its column for a place in the tile.
  int64_t own_columns() const { return ring_.outer / std::ssize(product_.matrices); }
  Index matrix_of(const Index& outer) const { return outer / own_columns(); }
  Index column_of(const Index& outer) const {
    return share_.tile * own_columns() + held_by(outer) % own_columns();
  }
  Index held_by(const Index& line) const { return ring_.interleaves ? interleaved(line) : line; }
  Values dequantize(const Index& step, const Piece& piece, const LoadPacked& load);
  void prefetch_sections(int64_t first, int64_t end);
  bool overruns_k() const;
  int64_t bulk_copies() const;  // for one step
  Value mbarrier(const Index& step) const;
  void copy_in_bulk(const Index& step);
  Source packed_at(const Index& outer, const Index& k, Indices guards) const;
  /// For a side that is packed or copied.
  Source source(const Index& step, const Piece& piece) const;
  Value load(const Source& from) const;
  /// The piece's point of the domain. The guards in `beyond` fail outside the extents.
  Indices point_of(const Index& step, const Piece& piece, Indices& beyond) const;
  Value read(const Index& step, const Piece& piece);

  KernelWriter& w_;
  Grid& grid_;
  const Product& product_;
  const Product::Side& side_;
  Ring ring_;
  Share share_;
  Value memory_;
  int lanes_;
  std::vector<Piece> pieces_;
  std::optional<WeightLayout> weights_;
  Value fill_;       // a vector of what a copied side is padded with, unless that is zero
  Value mbarriers_;  // one for each slot, if the steps come in bulk
};

}  // namespace ingot::gpu
