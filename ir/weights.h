// A constant matrix in as few bits as the model gave it, laid out so that a product streams through
// it once, from first byte to last. The layout is the same for every target and every reader, so a
// bundle holds the matrix once.
#pragma once

#include <optional>

#include "ir/tensor.h"

namespace ingot {

/// The columns come in strips. A strip is its scales, its zero points, and then its rows, each of
/// which is one float a column, or one word a column with the integers of several rows in it.
struct WeightFormat {
  static constexpr int strip_width = 16;
  static constexpr int word_bits = 32;

  int64_t depth = 0;
  int64_t columns = 0;
  /// Of a float, or `u32` for words of unsigned integers, lowest bits first.
  DType element = DType::f32;
  int bits = word_bits;  // of one weight

  // An integer stands for (integer - zero point) × scale.
  int64_t block = 0;  // the rows that share those two: a whole number of words
  DType scale = DType::f32;
  DType zero_point = DType::u8;
  std::optional<double> common_zero_point;  // if set, none are stored

  bool is_quantized() const { return element == DType::u32; }
  int rows_per_element() const { return is_quantized() ? word_bits / bits : 1; }
  int64_t strips() const { return ceil_div(columns, strip_width); }
  int64_t blocks() const { return is_quantized() ? ceil_div(depth, block) : 0; }
  int64_t strip_bytes() const;

  /// Where things lie, each in units of its own dtype.
  Index element_at(const Index& row, const Index& column) const;
  Index scale_at(const Index& row, const Index& column) const;
  Index zero_point_at(const Index& row, const Index& column) const;
};

struct PackedWeights {
  WeightFormat format;
  Tensor storage;  // bytes

  /// `values` is [depth, columns].
  static PackedWeights of_floats(const Tensor& values);
  /// `steps` is [depth, columns] of i8 or u8, and the others are floats of [blocks, columns]. Takes
  /// 2, 4 or 8 bits a weight, as the steps need. There is none if a block would end inside a word.
  static std::optional<PackedWeights> of_integers(const Tensor& steps, const Tensor& scales,
                                                  const Tensor& zero_points, int64_t block);

  /// As f32 of [depth, columns].
  Tensor unpack() const;
};

}  // namespace ingot
