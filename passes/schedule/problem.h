// What a generator is asked to do: one fused group, with every tensor's place in memory decided.
#pragma once

#include <optional>
#include <vector>

#include "ir/layout.h"
#include "ir/program.h"
#include "passes/graph/group.h"

namespace ingot {

/// Buffer 0 holds the run-time lengths.
struct Buffer {
  Region region;  // in the arena and among the constants, its place is settled last
  std::optional<PackedConstant> constant;
  std::optional<Image> image;
  bool keeps_size = false;  // a kernel counts on the zeros beyond the image's edges
};

struct Placement {
  int buffer = -1;  // -1 for a tensor that is not stored
  Layout layout;

  explicit operator bool() const { return buffer >= 0; }
};

/// What the loops around a kernel ask of it: to do nothing unless all of this holds.
struct Predicate {
  Indices guards;
  std::vector<int> flags;  // buffers that hold one boolean
};

/// An element in memory. The guards are those that remain once the halo is counted in.
struct Location {
  const Placement* placement;
  Index offset;  // in elements of the layout's dtype
  Indices guards;
};

struct Problem {
  const Target& target;
  const Graph& graph;
  const std::vector<Placement>& placements;  // by node
  const Group& group;
  const Placement& destination;  // of the group's root
  const Predicate& predicate;

  const Node& root() const { return graph[group.root]; }
  /// Whether it is a scatter that only stores each update in a place of its own, known beforehand.
  bool updates_slice() const;
  /// Whether it is any other scatter, a scan or a sort, which only the plain generator does.
  bool is_serial() const;
  /// The group's contraction, if it has one.
  const Node* contraction() const;
  /// The domain's axes that number the rows.
  std::vector<int> row_axes() const;

  /// Where an access leads, if the node is stored in a buffer with fixed strides.
  std::optional<Location> locate(NodeId node, const Access& access) const;
  /// The offset of each of the group's reads that is no literal, and last that of its store.
  /// They serve to compare loop orders.
  Indices offsets() const;
  /// Only those within one reduction; or, given none, those outside them all.
  Indices offsets(NodeId reduction) const;
};

/// How far `offset` moves as an axis goes from 0 to 1, with all other variables at their least.
int64_t step_along(const Index& offset, int axis);

/// The extents of some of a domain's axes.
Shape extents_of(const Shape& domain, const std::vector<int>& axes);
/// Sets the coordinates of `axes` in `point` from a row-major position within their bounds.
void set_position(Indices& point, const Shape& domain, const std::vector<int>& axes,
                  const Index& position);
/// Guards that keep those coordinates of `point` below their extents.
Indices inside(const Indices& point, const Shape& domain, const std::vector<int>& axes);

}  // namespace ingot
