// Finds where a curve of timings steps up. A slope, noise or a few slow samples is not a step.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace ingot::probe {

struct Step {
  size_t edge;  // the last sample that is still near `low`
  double low;
  double high;
};

/// A step leaves a plateau, climbs steeply to at least `least_ratio` times its height, and stays
/// up for three samples. Times are positive, and sampled at about equal ratios of what is varied.
std::vector<Step> find_steps(std::span<const double> times, double least_ratio);

}  // namespace ingot::probe
