// Decides which tensors are stored, and so what each kernel computes.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace ingot {

/// A node, at coordinates over a group's domain. Within a reduction they also use that reduction's
/// extents, as axes from `first_reduced_axis` on.
struct Element {
  NodeId node;
  Indices coordinates;
  NodeId within;  // that reduction, if any
};

inline constexpr int first_reduced_axis = 1000;

/// One kernel's work: for each point of `domain`, one element of `root`. The members are computed
/// wherever they are needed, and everything else that they read is stored.
struct Group {
  NodeId root;
  /// The contraction's shape if there is one; the operand's for a sort, and the updates' for a
  /// scatter; otherwise the root's.
  Shape domain;
  Indices place;  // the root's coordinates at a point
  /// Either one contraction, at the point itself, or any number of reductions, operands first.
  /// Each is needed at one place a row, and never under a guard.
  std::vector<Element> reductions;
  /// The axes that the reductions do not depend on. The others number the rows.
  std::vector<int> column_axes;
  NodeIds members;  // sorted; the root is one, unless the group copies it from where it is stored
  std::vector<Element> reads;

  /// Moves a stored tensor.
  static Group copy_of(const Graph& graph, NodeId stored);

  bool computes(NodeId node) const;
  /// Whether its results may replace `tensor`, an array of the root's shape, as they are computed.
  bool can_overwrite(NodeId tensor) const;
};

/// The axes of a scatter's domain along which updates never meet, so that they may run at once.
std::vector<int> independent_axes(const Group& scatter);

/// A group for each stored node other than inputs, constants and the results of loops, in the
/// graph's order. Two kinds have no members: a loop, and a concatenation whose operands are stored
/// as its slices. A scatter's updates are stored first if computing them would stop it from working
/// in place.
std::vector<Group> fuse(const Graph& graph);

}  // namespace ingot
