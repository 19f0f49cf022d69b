// Shapes, and accesses: how one tensor's coordinates choose an element of another.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/index.h"
#include "ir/scalar.h"

namespace ingot {

using Indices = std::vector<Index>;

/// Extents are constants, or expressions over symbols.
using Shape = std::vector<Index>;
using Dims = std::vector<int64_t>;

Shape to_shape(std::span<const int64_t> dims);
/// The largest value of each extent.
Dims bounds(const Shape& shape);
bool is_static(const Shape& shape);
/// The number of elements; of a shape, the largest number.
int64_t element_count(std::span<const int64_t> dims);
int64_t element_count(const Shape& shape);
Dims row_major_strides(std::span<const int64_t> dims);
std::string to_string(const Indices& indices);

/// Coordinate `number` of a node, which runs below `extent`.
Index axis(int number, const Index& extent);
/// Coordinates `first`, `first + 1`, ... for the extents.
Indices axes(const Shape& extents, int first = 0);
/// The value of index operand `number`, clamped to lie below `extent`'s bound.
Index loaded(int number, const Index& extent);
/// The row-major position of coordinates, and the way back.
Index flatten(std::span<const Index> coordinates, std::span<const int64_t> dims);
Indices unflatten(const Index& position, std::span<const int64_t> dims);
/// The same at the extents' current values, rather than at their bounds.
Index flatten(std::span<const Index> coordinates, std::span<const Index> extents);
Indices unflatten(const Index& position, std::span<const Index> extents);
/// An expression over the axes of `domain`, without the quotients that are zero all over it. This
/// is what undoes a reshape of variable extents: (i w + j) / w is i, since j runs below w.
Index within(const Index& index, const Shape& domain);

/// Reads the operand at `coordinates` where every guard is >= 0, and gives `fill` elsewhere.
/// Where the guards hold, the coordinates must lie inside the operand.
struct Access {
  Indices coordinates;
  Indices guards;
  Scalar fill;  // matters only with guards, and then has the operand's dtype

  /// Whether it pads with something other than zero, such as a zero point.
  bool has_fill() const { return !guards.empty() && fill.bits != 0; }

  /// Reads at `coordinates`, with whichever guards it takes to stay inside `operand`.
  static Access padded(Indices coordinates, const Shape& operand, Scalar fill);

  /// Puts `replacements` for the axes, and drops the guards that then always hold.
  Access at(std::span<const Index> replacements) const;
  Access substitute(const Index::Substitution& substitution) const;
  Access within(const Shape& domain) const;
  bool uses(const Variable& variable) const;
  /// Whether it multiplies or divides a coordinate by a run-time value.
  bool has_variable_strides() const;
  bool is_identity(const Shape& shape, const Shape& operand) const;
  bool operator==(const Access& other) const;
};

/// Adds a guard, unless it always holds or is there already.
void add_guard(Indices& guards, const Index& guard);

/// The one access that does what `outer` does to a view made by `inner`. There is none when both
/// are guarded and their fills differ.
std::optional<Access> compose(const Access& outer, const Access& inner);

/// For `coordinates`, expressions over the axes of `from` that visit each element of `to` exactly
/// once: the way back, as expressions over the axes of `to`. Finds those of reshapes, transposes
/// and their compositions.
std::optional<Indices> invert(const Indices& coordinates, const Shape& from, const Shape& to);

std::string to_string(const Access& access);

}  // namespace ingot
