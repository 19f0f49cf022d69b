#include "ir/layout.h"

namespace ingot {

Layout Layout::dense(DType dtype, const Shape& extents, int innermost) {
  Layout layout{dtype, extents, {}, Indices(extents.size())};
  for (int i = 0; i < std::ssize(extents); ++i) {
    if (i != innermost) layout.order.push_back(i);
  }
  if (innermost >= 0) layout.order.push_back(innermost);
  return layout;
}

bool Layout::has_fixed_strides() const {
  bool inside_another = false;
  for (const int i : order) {
    if (inside_another && !extents[i].is_constant()) return false;
    inside_another = inside_another || extents[i].high() > 1;
  }
  return true;
}

Index Layout::offset(const Indices& coordinates) const {
  Index position;
  for (const int i : order) {
    if (extents[i] != 1) position = position * extents[i].high() + coordinates[i] + origin[i];
  }
  return position;
}

Indices Layout::distinct(Indices coordinates) const {
  for (size_t i = 0; i < extents.size(); ++i) {
    if (extents[i] == 1) coordinates[i] = 0;
  }
  return coordinates;
}

Indices Layout::needed_guards(const Access& access, const Shape& shape) const {
  Indices guards = access.guards;
  if (halo != access.fill) return guards;
  // One expression can be the guard of two axes, of which only one has a halo.
  const auto drop = [&](const Index& guard) {
    for (size_t i = 0; i < shape.size(); ++i) {
      const Index stored = access.coordinates[i] + origin[i];
      if (stored.low() < 0 && (guard - stored).is_constant()) return;
      if (stored.high() >= extents[i].high() && (guard + stored).is_constant()) return;
    }
    std::erase(guards, guard);
  };
  for (size_t i = 0; i < shape.size(); ++i) {
    const Index& coordinate = access.coordinates[i];
    const Index stored = coordinate + origin[i];
    if (stored.low() >= 0) drop(coordinate);
    if (shape[i].is_constant() && stored.high() < extents[i].high()) {
      drop(shape[i] - 1 - coordinate);
    }
  }
  return guards;
}

}  // namespace ingot
