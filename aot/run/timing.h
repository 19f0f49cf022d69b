// Wall time, and how many samples of it to take.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <vector>

#include "aot/run/run.h"

namespace ingot {

class Stopwatch {
 public:
  double milliseconds() const {
    return std::chrono::duration<double, std::milli>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

inline bool needs_more(size_t done, const Stopwatch& watch, const BenchOptions& options) {
  constexpr size_t fewest = 5;
  if (options.run.steps > 0) return static_cast<int64_t>(done) < options.run.steps;
  return done < fewest || watch.milliseconds() < options.seconds * 1e3;
}

inline double quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  const double position = fraction * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(position);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)],
                   position - static_cast<double>(below));
}

}  // namespace ingot
