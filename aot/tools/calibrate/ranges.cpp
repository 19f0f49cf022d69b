#include "aot/tools/calibrate/ranges.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "aot/compile/calibration_table.h"

namespace ingot {
namespace {

using Numbers = std::vector<double>;  // one for each channel, unless they are for each column

constexpr int largest_byte = 255;
/// A channel that the samples hardly reach still gets this share of the widest range.
constexpr double least_share = 1.0 / 1024;

/// A way of making steps from extremes.
struct Recipe {
  bool is_symmetric = false;
  /// At 1 each channel has just the range that it needs. At 0 each has the widest channel's, or
  /// else, with `follows_weights`, as much as leaves its weights no larger than another's.
  double equalization = 0;
  bool follows_weights = false;
};

/// Of each channel, as magnitudes.
struct Extremes {
  Numbers below;
  Numbers above;

  explicit Extremes(std::span<const Distribution> parts)
      : below(parts[0].channels.size()), above(below) {
    for (const Distribution& part : parts) {
      for (size_t c = 0; c < below.size(); ++c) {
        below[c] = std::max<double>(below[c], part.channels[c].negative.peak());
        above[c] = std::max<double>(above[c], part.channels[c].positive.peak());
      }
    }
  }
};

struct Grid {
  Numbers steps;
  int zero_point;
};

/// How errors in a tensor and in the weights reach the results, as fractions of their variances.
class NoiseModel {
 public:
  NoiseModel(Numbers variances, const std::vector<LayerWeights>& readers)
      : variances_(std::move(variances)), readers_(readers), gains_(variances_.size()) {
    for (const LayerWeights& reader : readers) {
      Numbers& importance = importances_.emplace_back(reader.values.shape[0]);
      for_each_weight(reader, [&](int64_t column, int channel, double weight) {
        importance[column] += weight * weight * variances_[channel];
      });
      // A norm may follow, so quiet columns count as much as loud ones, unless they are dead.
      const double total = std::accumulate(importance.begin(), importance.end(), 0.0);
      for (double& each : importance)
        each = total > 0 ? 1 / ((each * static_cast<double>(importance.size())) + (total / 20)) : 1;
      for_each_weight(reader, [&](int64_t column, int channel, double weight) {
        gains_[channel] += weight * weight * importance[column];
      });
    }
  }

  /// What a unit of squared error in each channel costs.
  const Numbers& gains() const { return gains_; }

  /// Of rounding the weights, once the steps are in them. Only the steps' ratios matter.
  double of_weights(const Numbers& steps) const {
    Numbers powers(steps.size());
    for (size_t c = 0; c < steps.size(); ++c) powers[c] = variances_[c] / (steps[c] * steps[c]);
    double noise = 0;
    for (size_t i = 0; i < readers_.size(); ++i) {
      Numbers peaks(importances_[i].size());
      Numbers inputs(peaks.size());
      for_each_weight(readers_[i], [&](int64_t column, int channel, double weight) {
        peaks[column] = std::max(peaks[column], std::abs(weight) * steps[channel]);
        inputs[column] += powers[channel];
      });
      for (size_t n = 0; n < peaks.size(); ++n)
        noise += importances_[i][n] * inputs[n] * std::pow(peaks[n] / 127, 2) / 12;
    }
    return noise;
  }

  double of_activations(const Distribution& values, const Grid& grid, double stretch) const {
    double noise = 0;
    for (size_t c = 0; c < gains_.size(); ++c) {
      const double step = grid.steps[c] * stretch;
      const Distribution::Channel& channel = values.channels[c];
      noise += gains_[c] *
               (channel.negative.squared_error(step, step * grid.zero_point) +
                channel.positive.squared_error(step, step * (largest_byte - grid.zero_point)));
    }
    return noise / values.count;
  }

 private:
  template <class Visit>
  static void for_each_weight(const LayerWeights& reader, Visit visit) {
    const std::span<const float> values = elements_of<float>(reader.values);
    const std::span<const int32_t> channels = elements_of<int32_t>(reader.channels);
    const int64_t depth = reader.values.shape[1];
    for (int64_t column = 0; column < reader.values.shape[0]; ++column) {
      for (int64_t i = column * depth; i < (column + 1) * depth; ++i)
        visit(column, channels[i], values[i]);
    }
  }

  Numbers variances_;
  const std::vector<LayerWeights>& readers_;
  std::vector<Numbers> importances_;  // of each reader's columns
  Numbers gains_;
};

/// It divides the bytes as the extremes divide the range, but leaves one for any sign that occurs.
int zero_point_for(const Extremes& extremes) {
  const double below = std::ranges::max(extremes.below);
  const double above = std::ranges::max(extremes.above);
  if (below == 0) return 0;
  const auto share = static_cast<int>(std::lround(largest_byte * below / (below + above)));
  return std::clamp(share, 1, above > 0 ? largest_byte - 1 : largest_byte);
}

Grid make_grid(const Recipe& recipe, const Extremes& extremes, const Numbers& gains) {
  Grid grid{Numbers(gains.size()), recipe.is_symmetric ? 128 : zero_point_for(extremes)};
  Numbers& steps = grid.steps;
  double strongest = 0;
  for (size_t c = 0; c < steps.size(); ++c) {
    steps[c] = std::max(extremes.below[c] / std::max(grid.zero_point, 1),
                        extremes.above[c] / std::max(largest_byte - grid.zero_point, 1));
    strongest = std::max(strongest, steps[c] * std::sqrt(gains[c]));
  }
  const double widest = std::ranges::max(steps) > 0 ? std::ranges::max(steps) : 1.0 / largest_byte;
  for (size_t c = 0; c < steps.size(); ++c) {
    const double needed = std::max(steps[c], widest * least_share);
    const double most = recipe.follows_weights && gains[c] > 0
                            ? std::clamp(strongest / std::sqrt(gains[c]), needed, widest)
                            : widest;
    steps[c] = most * std::pow(needed / most, recipe.equalization);
  }
  return grid;
}

std::vector<Recipe> recipes_for(const Extremes& extremes) {
  std::vector<Recipe> recipes{{}};
  if (extremes.below.size() == 1) return recipes;
  for (const bool is_symmetric : {false, true}) {
    if (is_symmetric && zero_point_for(extremes) == 0) break;
    for (const double equalization : {0.25, 0.5, 0.75})
      recipes.push_back({is_symmetric, equalization, false});
    for (const double equalization : {0.0, 0.25, 0.5, 0.75, 1.0})
      recipes.push_back({is_symmetric, equalization, true});
  }
  return recipes;
}

Grid best_grid(const Halves& halves, const NoiseModel& noise) {
  const Extremes all(halves);
  Grid best = make_grid({}, all, noise.gains());
  if (halves[0].count == 0 || halves[1].count == 0) return best;
  const std::array own{Extremes({&halves[0], 1}), Extremes({&halves[1], 1})};
  double least = HUGE_VAL;
  for (const Recipe& recipe : recipes_for(all)) {
    const Grid whole = make_grid(recipe, all, noise.gains());
    const double of_weights = noise.of_weights(whole.steps);
    const Grid first = make_grid(recipe, own[0], noise.gains());
    const Grid second = make_grid(recipe, own[1], noise.gains());
    for (int quarter_octaves = -8; quarter_octaves <= 6; ++quarter_octaves) {
      const double stretch = std::exp2(quarter_octaves / 4.0);
      const double total = of_weights + ((noise.of_activations(halves[1], first, stretch) +
                                          noise.of_activations(halves[0], second, stretch)) /
                                         2);
      if (!(total < least)) continue;
      least = total;
      best = whole;
      for (double& step : best.steps) step *= stretch;
    }
  }
  return best;
}

}  // namespace

InputRanges choose_ranges(const Halves& halves, float unit,
                          const std::vector<LayerWeights>& readers) {
  InputRanges ranges;
  Numbers variances;
  const double count = halves[0].count + halves[1].count;
  for (size_t c = 0; c < halves[0].channels.size(); ++c) {
    const Distribution::Channel& first = halves[0].channels[c];
    const Distribution::Channel& second = halves[1].channels[c];
    const double mean = (first.sum + second.sum) / count;
    const double power = (first.squares + second.squares) / count;
    // Other inputs will move the mean a little.
    variances.push_back(std::max(power - (mean * mean), power / 100));
    ranges.means.push_back(rounded_for_table(mean * unit));
  }
  const Grid grid = best_grid(halves, NoiseModel(std::move(variances), readers));
  ranges.zero_point = grid.zero_point;
  for (const double step : grid.steps)
    ranges.steps.push_back(rounded_for_table(std::clamp(step * unit, 1e-36, 1e36)));
  return ranges;
}

}  // namespace ingot
