// Layouts for a constant matrix in as few bits as the model gave it. A product streams through one
// from its first byte to its last.
#pragma once

#include <optional>

#include "ir/tensor.h"

namespace ingot {

/// The columns come in strips. A strip is its scales, its zero points, and then its rows, each of
/// which is one float a column, or one word a column with the integers of several rows in it.
struct WeightFormat {
  static constexpr int word_bits = 32;
  /// A line of the cache holds one word from each column of such a strip.
  static constexpr int simd_width = 16;

  int64_t depth = 0;
  int64_t columns = 0;
  /// Of a float, or `u32` for words of unsigned integers, lowest bits first. Signed values and
  /// their zero points are raised by half their range.
  DType element = DType::f32;
  int bits = word_bits;  // of one weight
  int strip_width = simd_width;

  // An integer stands for (integer - zero point) × scale.
  int64_t block = 0;  // the rows that share those two: a whole number of words
  DType scale = DType::f32;
  DType zero_point = DType::u8;
  std::optional<double> common_zero_point;  // if set, none are stored

  bool operator==(const WeightFormat&) const = default;

  bool is_quantized() const { return element == DType::u32; }
  int rows_per_element() const { return is_quantized() ? word_bits / bits : 1; }
  int64_t strips() const { return ceil_div(columns, strip_width); }
  int64_t blocks() const { return is_quantized() ? ceil_div(depth, block) : 0; }
  int64_t strip_bytes() const;
  int64_t byte_size() const { return strips() * strip_bytes(); }
  /// What is added to values of a dtype, and to their zero points, to make them unsigned.
  int bias(DType values) const { return is_signed(values) ? 1 << (bits - 1) : 0; }

  /// Where things lie, each in units of its own dtype.
  Index element_at(const Index& row, const Index& column) const;
  Index scale_at(const Index& row, const Index& column) const;
  Index zero_point_at(const Index& row, const Index& column) const;

  /// The bytes for `values` of [depth, columns], and parameters of [blocks, columns]. Floats have
  /// no use for those.
  Tensor pack(const Tensor& values, const Tensor& scales, const Tensor& zero_points) const;
};

/// The least and the greatest element of a tensor of i8 or u8.
std::pair<int, int> range_of_bytes(const Tensor& integers);

}  // namespace ingot
