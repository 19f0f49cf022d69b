// Bounds on the values that a graph's nodes can take, whatever its inputs.
#pragma once

#include <map>
#include <vector>

#include "ir/graph.h"

namespace ingot {

/// Inclusive. Those of floats may be a rounding error too narrow, and are infinite if the value may
/// be infinite or a NaN.
struct Range {
  double low;
  double high;

  double magnitude() const;
  /// Whether a dtype holds every value.
  bool fits(DType dtype) const;
  static Range of(DType dtype);
};

/// By node.
std::vector<Range> find_ranges(const Graph& graph);
/// The same for runs in which no NaN arises, so that clipping bounds any float. Some nodes' ranges
/// may be given.
std::vector<Range> estimate_ranges(const Graph& graph, const std::map<NodeId, Range>& given);

}  // namespace ingot
