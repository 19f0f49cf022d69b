// A group, cut down to one row of its result. Which row is the trip number at depth 0, so any
// generator can write its kernel, and that kernel serves every row.
#pragma once

#include <memory>
#include <optional>

#include "passes/schedule/writer/problem.h"

namespace ingot::cpu {

/// The rows of a tensor that one row of its reader needs: `rows` of them from stride × row +
/// `first`. They are kept in as many slots, taken in turn. Rows beyond the tensor's ends hold its
/// halo.
struct Ring {
  int axis;
  int64_t stride;
  int64_t first;
  int64_t rows;
  Placement placement;  // of all the slots; `axis` is its outermost

  Index slot_of(const Index& row) const { return (row - first) % rows; }
  int64_t slot_bytes() const { return placement.layout.byte_size() / rows; }
};

struct RowSlice {
  Index rows;  // of the whole
  Graph graph;
  std::vector<Placement> placements;
  Group group;
  Placement destination;
  std::optional<Ring> input;

  Problem problem(const Target& target) const;
};

/// Slices along an axis of the root. The row goes into the ring `into`, if there is one, and the
/// stored tensor `streamed`, if there is one, is read from a ring. Null if a row of the result does
/// not depend on a fixed window of rows, or the group has a node that cannot be cut.
std::shared_ptr<const RowSlice> slice_rows(const Problem& whole, int axis,
                                           const std::optional<Ring>& into, NodeId streamed);

}  // namespace ingot::cpu
