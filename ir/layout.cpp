#include "ir/layout.h"

#include <ranges>

namespace ingot {
namespace {

/// The position along some of a layout's axes, outermost first.
Index position_along(const Layout& layout, std::span<const int> axes, const Indices& coordinates) {
  Index position;
  for (const int i : axes) {
    if (layout.extents[i] != 1)
      position = position * layout.extents[i].high() + coordinates[i] + layout.origin[i];
  }
  return position;
}

/// Whether failing a guard takes that position beyond either end. Only the outermost axis can do
/// so: beyond the others lie their neighbours.
bool leaves(const Layout& layout, std::span<const int> axes, const Indices& coordinates,
            const Index& guard) {
  int64_t length = 1;
  int64_t stride = 1;
  for (const int i : std::views::reverse(axes)) {
    if (layout.extents[i] != 1) stride = length;
    length *= layout.extents[i].high();
  }
  const Index position = position_along(layout, axes, coordinates);
  return (position - guard * stride).high() < stride ||
         (position + guard * stride).low() >= length - stride;
}

/// Whether an image gives zero wherever a guard fails.
bool is_zero_beyond(const Layout& layout, const Indices& coordinates, const Index& guard) {
  const int inner = layout.order.back();
  const Index channel = coordinates[inner] + layout.origin[inner];
  if ((channel + guard).low() >= layout.image->channels - 1 &&
      channel.high() < layout.extents[inner].high()) {
    return true;
  }
  const std::span order(layout.order);
  const std::optional<int> rows = layout.image->row_axes;
  if (!rows) return leaves(layout, order, coordinates, guard);
  return leaves(layout, order.first(*rows), coordinates, guard) ||
         leaves(layout, order.subspan(*rows), coordinates, guard);
}

}  // namespace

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
  return position_along(*this, order, coordinates);
}

std::pair<Index, Index> Layout::in_image(const Indices& coordinates) const {
  if (const std::optional<int> rows = image->row_axes) {
    return {position_along(*this, std::span(order).subspan(*rows), coordinates),
            position_along(*this, std::span(order).first(*rows), coordinates)};
  }
  const Index position = offset(coordinates);
  const int64_t row = image->width * Pixels::lanes;
  return {position % row, position / row};
}

Indices Layout::distinct(Indices coordinates) const {
  for (size_t i = 0; i < extents.size(); ++i) {
    if (extents[i] == 1) coordinates[i] = 0;
  }
  return coordinates;
}

Indices Layout::needed_guards(const Access& access, const Shape& shape) const {
  Indices guards = access.guards;
  if (image && access.fill.bits == 0) {
    std::erase_if(guards, [&](const Index& guard) {
      return is_zero_beyond(*this, access.coordinates, guard);
    });
  }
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
