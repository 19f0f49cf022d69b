// Where a tensor's elements lie in a buffer.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "ir/access.h"

namespace ingot {

/// The buffer is a dense array, and the tensor a box within it. What lies around the box is either
/// other tensors (the slices of a concatenation) or a halo.
struct Layout {
  DType dtype = DType::f32;  // as stored, which may be narrower than the tensor's own
  /// Of the array. They are constants, except in the caller's tensors. Along an extent of 1 every
  /// coordinate names the same element, so a broadcast is stored once.
  Shape extents;
  std::vector<int> order;  // the axes, outermost first
  Indices origin;          // of the box
  /// If set, the rest of the array holds this, written afresh whenever the tensor is.
  std::optional<Scalar> halo;

  /// The array as an image. A pixel holds four neighbours along the innermost axis, whose extent is
  /// padded with zeros to whole pixels.
  struct Pixels {
    static constexpr int lanes = 4;
    int64_t width;
    int64_t height;
    int64_t channels;  // the innermost extent, less its padding
    /// How many axes of `order` number the rows. If none is given the array is folded: its pixels
    /// fill the rows one after another.
    std::optional<int> row_axes;
  };
  std::optional<Pixels> image;

  /// Row-major, with `innermost` moved to the end if it is given.
  static Layout dense(DType dtype, const Shape& extents, int innermost = -1);

  /// Whether `offset` can do without a run-time multiplication.
  bool has_fixed_strides() const;
  /// In elements. Run-time extents count as their bounds.
  Index offset(const Indices& coordinates) const;
  /// The coordinates with 0 along extents of 1, so that an element has only one name.
  Indices distinct(Indices coordinates) const;
  int64_t byte_size() const { return element_count(extents) * bytes(dtype); }

  /// In an image: an element's place in its row, which is 4 x + its channel, and the row.
  std::pair<Index, Index> in_image(const Indices& coordinates) const;

  /// The guards of `access` but those that the halo, or the zeros around an image, make needless,
  /// for a tensor of `shape`.
  Indices needed_guards(const Access& access, const Shape& shape) const;
};

}  // namespace ingot
