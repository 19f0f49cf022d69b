#include "passes/schedule/gpu/launch_dims.h"

#include <doctest/doctest.h>

#include <algorithm>

namespace ingot::gpu {
namespace {

/// Folds, and checks by enumeration that the limits hold and each point is visited once.
Folding checked_fold(const Dims& axes, const Triple& limits) {
  const Folding folding = fold(axes, limits);
  for (int i = 0; i < 3; ++i) CHECK(folding.sizes[i] <= limits[i]);

  const Dims launch{folding.sizes[0], folding.sizes[1], folding.sizes[2], folding.trips};
  const Dims strides = row_major_strides(launch);
  std::vector<int> visits(element_count(axes));
  int64_t strays = 0;
  for (int64_t id = 0; id < element_count(launch); ++id) {
    const auto value_of = [&](const Variable& v) { return id / strides[v.id] % launch[v.id]; };
    const auto fails = [&](const Index& guard) { return guard.evaluate(value_of) < 0; };
    if (std::ranges::any_of(folding.guards, fails)) continue;
    int64_t position = 0;
    for (size_t i = 0; i < axes.size(); ++i) {
      const int64_t coordinate = folding.coordinates[i].evaluate(value_of);
      if (coordinate < 0 || coordinate >= axes[i]) ++strays;
      position = (position * axes[i]) + coordinate;
    }
    ++visits.at(position);
  }
  CHECK(strays == 0);
  CHECK(std::ranges::count(visits, 1) == std::ssize(visits));
  return folding;
}

bool is_exact(const Folding& folding) { return folding.guards.empty() && folding.trips == 1; }

TEST_CASE("launch axes merge without padding") {
  const Folding folding = checked_fold({2, 3, 4, 5}, {16, 16, 16});
  CHECK(is_exact(folding));
  CHECK(folding.coordinates[2].as_variable().has_value());
  CHECK(folding.coordinates[3].as_variable().has_value());
  CHECK(is_exact(checked_fold({2, 2, 2, 2, 2, 2}, {8, 8, 8})));
}

TEST_CASE("launch axes split without padding") {
  CHECK(is_exact(checked_fold({64, 3, 4}, {16, 16, 16})));
  CHECK(is_exact(checked_fold({65536, 2}, {65535, 65535, 65535})));
  CHECK(is_exact(checked_fold({5, 12, 7}, {8, 4, 16})));
}

TEST_CASE("a prime launch axis is rounded up and guarded") {
  CHECK(checked_fold({23}, {16, 16, 16}).sizes == Triple{12, 2, 1});
  CHECK(checked_fold({65537}, {65535, 65535, 65535}).sizes == Triple{32769, 2, 1});
}

TEST_CASE("what no launch can hold is looped over") {
  CHECK(checked_fold({128, 3, 4}, {16, 2, 2}).trips == 24);
}

TEST_CASE("every small launch folds") {
  for (const Triple limits : {Triple{1, 1, 1}, Triple{3, 2, 5}, Triple{7, 7, 1}}) {
    checked_fold({}, limits);
    for (int64_t outer = 0; outer < 12; ++outer) {
      for (int64_t inner = 1; inner < 12; ++inner) checked_fold({outer, 2, inner}, limits);
    }
  }
}

TEST_CASE("a limit on grid times block shrinks both") {
  const LaunchLimits limits{.global = {128, 9, 0}};
  CHECK(max_threads(limits) == 128);
  CHECK(grid_limits(limits, 32) == Triple{4, 9, 65535});
}

}  // namespace
}  // namespace ingot::gpu
