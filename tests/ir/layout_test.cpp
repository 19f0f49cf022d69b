#include "ir/layout.h"

#include <doctest/doctest.h>

namespace ingot {
namespace {

TEST_CASE("a halo replaces the guards of its own axis alone") {
  const Shape shape{4, 4};
  const Scalar zero;
  const Layout layout{.extents = {4, 6}, .order = {0, 1}, .origin = {0, 1}, .halo = zero};
  const auto guard_count = [&](const Index& row, const Index& column) {
    return layout.needed_guards(Access::padded({row, column}, shape, zero), shape).size();
  };
  const Index window = axis(0, 6) - 1;
  CHECK(guard_count(0, window) == 0);
  CHECK(guard_count(window, 0) == 2);
  // Here both axes have the same guards, and the rows still need them.
  CHECK(guard_count(window, window) == 2);
  CHECK(guard_count(-1, -1) == 1);
  CHECK(guard_count(4, 4) == 1);
}

/// What a sampler gives at a place of an image in which every element is 1.
bool is_set(const Layout& layout, const Indices& coordinates) {
  const auto [place, row] = layout.in_image(coordinates);
  const int64_t channel = (place % layout.extents[layout.order.back()].high()).constant();
  return place.low() >= 0 && place.low() < 4 * layout.image->width && row.low() >= 0 &&
         row.low() < layout.image->height && channel < layout.image->channels;
}

TEST_CASE("an image replaces a guard only if it gives zero wherever that guard fails") {
  // [n, h, w, c] with 6 channels, in rows of [h, n] and columns of [w, c].
  const Shape shape{2, 3, 5, 6};
  Layout layout{.extents = {2, 3, 5, 8}, .order = {1, 0, 2, 3}, .origin = Indices(4)};
  const auto kept = [&](int moving, const Index& coordinate, double fill = 0) {
    Indices coordinates = axes(shape, 1);
    coordinates[moving] = coordinate;
    const Access access = Access::padded(coordinates, shape, Scalar::of(DType::f32, fill));
    const Indices guards = layout.needed_guards(access, shape);
    for (int64_t i = 0; layout.image->row_axes && i <= coordinate.high() - coordinate.low(); ++i) {
      const Indices point{i, 1, 2, 4, 5};
      const bool passes = Access{{}, guards}.at(point).guards.empty();
      const Access there = access.at(point);
      if (passes) CHECK(is_set(layout, there.coordinates) == there.guards.empty());
    }
    return guards.size();
  };
  const Index window = axis(0, 9) - 2;
  layout.image = {.width = 10, .height = 6, .channels = 6, .row_axes = 2};
  CHECK(kept(1, window) == 0);
  CHECK(kept(2, window) == 0);
  CHECK(kept(0, window) == 2);
  CHECK(kept(3, axis(0, 8)) == 0);
  CHECK(kept(3, axis(0, 9)) == 1);
  CHECK(kept(1, window, 1) == 2);
  // Folded, only the outermost axis leads out of the image.
  layout.image = {.width = 6, .height = 10, .channels = 6};
  CHECK(kept(1, window) == 0);
  CHECK(kept(2, window) == 2);
}

}  // namespace
}  // namespace ingot
