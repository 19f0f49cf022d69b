// A contraction, seen as a batch of matrix products: result[m, n] = sum of rows[m, k] columns[k,
// n].
#pragma once

#include <optional>
#include <vector>

#include "ir/program.h"

namespace ingot {

struct Contraction {
  struct Operand {
    NodeId node;
    Access access;
  };

  /// The constant operand, if there is just one, gives the columns. Of an attention this is the
  /// product with the values: m is the queries and k the keys. Its `rows` are then the queries
  /// rather than the softmax, and its domain ends in their features, which are in no list.
  Contraction(const Graph& graph, const Node& node);

  Operand rows;
  Operand columns;
  Shape domain;  // the result's axes, then the reduced ones
  /// Axes of the domain, by which operands use them, in ascending order. Extents of 1 are left out.
  std::vector<int> batch, m, n, k;
  DType accumulator;
  Precision precision;

  /// The number of points along some axes, by their bounds.
  int64_t size(const std::vector<int>& axes) const;
  /// Each channel has a small filter of its own, so channels, not columns, should fill a vector.
  bool is_depthwise() const;
  /// The axis of the result that is best kept contiguous; -1 if it has none. A depthwise filter's
  /// input is best contiguous along the last batch axis.
  int channel_axis() const;
};

/// Whether an operand can be rearranged at build time.
bool is_packable(const Graph& graph, const Contraction::Operand& operand);

/// Such an operand as an array of `shape`. `point` gives the domain's coordinates in terms of that
/// array's axes, and elements that fail a guard, even at the bounds of its lengths, are zero.
PackedConstant pack(const Graph& graph, const Contraction::Operand& operand, const Dims& shape,
                    const Indices& point, const Indices& guards, DType dtype);

}  // namespace ingot
