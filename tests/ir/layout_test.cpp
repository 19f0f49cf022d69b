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

}  // namespace
}  // namespace ingot
