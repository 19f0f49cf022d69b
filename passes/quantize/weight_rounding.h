// Rounds a matrix of floats to 8 or 4 bits a weight, with no knowledge of what it will multiply.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace ingot {

class RoundedMatrix {
 public:
  /// The matrix is [depth, columns]. There is no result unless all its elements are finite.
  ///
  /// With 8 bits, each column has a scale. With 4, each block of 32 rows has a scale and a minimum,
  /// fitted by least squares. Those are bytes times a column's factors, so a weight takes 4.5 bits.
  static std::optional<RoundedMatrix> of(const Tensor& matrix, int bits);

  /// Adds a `Dequantize` of [columns, depth].
  NodeId add_to(Graph& graph) const;

 private:
  RoundedMatrix(int64_t depth, int64_t columns, int bits);

  void round_to_bytes(std::span<const float> weights, int64_t column);
  void round_to_nibbles(std::span<const float> weights, int64_t column);

  int64_t depth_;
  int bits_;
  // The first axis of each is the column. The last three are for 4 bits alone.
  TensorBuffer values_;
  TensorBuffer scale_factors_;
  TensorBuffer minimum_factors_;
  TensorBuffer scales_;
  TensorBuffer minima_;
};

}  // namespace ingot
