#include "loader/backends/cpu/pace.h"

#include <doctest/doctest.h>

namespace {

/// How many of 1000 runs go alone, if they take these microseconds.
int runs_alone(ingot_pace& pace, uint64_t shared, uint64_t alone) {
  int count = 0;
  for (int run = 0; run < 1000; ++run) {
    const bool is_alone = ingot_pace_is_alone(&pace) != 0;
    count += is_alone ? 1 : 0;
    ingot_pace_record(&pace, 1000 * (is_alone ? alone : shared), 4);
  }
  return count;
}

TEST_CASE("a short run goes the faster way, and follows when that changes") {
  ingot_pace pace{};
  CHECK(runs_alone(pace, 400, 200) > 970);
  runs_alone(pace, 100, 200);
  CHECK(runs_alone(pace, 100, 200) < 30);
}

TEST_CASE("a run that could take long alone is never tried so") {
  ingot_pace pace{};
  CHECK(runs_alone(pace, 600, 100) == 0);
}

}  // namespace
