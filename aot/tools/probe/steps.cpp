#include "aot/tools/probe/steps.h"

#include <algorithm>
#include <cmath>

namespace ingot::probe {
namespace {

// Heights are logarithms of ratios, so 0.1 is about 10%.
constexpr size_t plateau_samples = 3;
constexpr double plateau_height = 0.1;
constexpr double sudden_height = 0.4;  // which a step climbs within two samples, if it is that high
constexpr size_t nearby_samples = 6;   // on either side of a rise, to judge it against
constexpr double contrast = 3;         // of a step with the slope and the noise beside it

/// Samples `first` to `last`, inclusive.
struct Run {
  size_t first;
  size_t last;

  size_t length() const { return last - first; }
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

class Shape {
 public:
  /// A disturbance only ever adds time, so the true curve is the highest one beneath the samples
  /// that never falls. A median first drops a lone sample that is too fast.
  explicit Shape(std::span<const double> times) : times_(times), floor_(times.size()) {
    const size_t last = times.size() - 1;
    floor_[last] = median({times[last - 2], times[last - 1], times[last]});
    for (size_t i = last; i-- > 0;) {
      floor_[i] = std::min(floor_[i + 1], median({times[i ? i - 1 : 0], times[i], times[i + 1]}));
    }
  }

  /// In order. Each sample of one is among three in a row that are level.
  std::vector<Run> plateaus() const {
    std::vector<Run> result;
    for (size_t first = 0; first + plateau_samples <= floor_.size(); ++first) {
      const Run run{first, first + plateau_samples - 1};
      if (height(run) > plateau_height) continue;
      if (result.empty() || result.back().last < first) result.push_back(run);
      result.back().last = run.last;
    }
    return result;
  }

  /// What comes before `start` is an earlier step, not this one's surroundings.
  bool is_step(Run rise, size_t start, double least_ratio) const {
    const Run before{rise.first - std::min(rise.first - start, nearby_samples - 1), rise.first};
    const Run after{rise.last, std::min(rise.last + nearby_samples, floor_.size()) - 1};
    return height(rise) >= std::log(least_ratio) &&
           steepest(rise) >= std::min(height(rise), sudden_height) &&
           slope(rise) >= contrast * slope_beside(before, after) &&
           height(rise) >= contrast * std::max(noise(before), noise(after)) &&
           step(rise).edge + plateau_samples < floor_.size();
  }

  /// A cache starts to miss a little before it is full, so the edge is some way up the rise.
  Step step(Run rise) const {
    Step result{rise.first, floor_[rise.first], floor_[rise.last]};
    const double limit = result.low * std::exp(height(rise) / 4);
    while (floor_[result.edge + 1] < limit) ++result.edge;
    return result;
  }

 private:
  double height(Run run) const { return std::log(floor_[run.last] / floor_[run.first]); }
  double slope(Run run) const { return height(run) / static_cast<double>(run.length()); }

  double steepest(Run run) const {
    double most = 0;
    for (size_t i = run.first; i < run.last; ++i)
      most = std::max(most, height({i, std::min(i + 2, run.last)}));
    return most;
  }

  /// Three samples may be level by chance, so where few come before, those after count too.
  double slope_beside(Run before, Run after) const {
    if (before.length() + 1 == nearby_samples) return slope(before);
    return (height(before) + height(after)) / static_cast<double>(before.length() + after.length());
  }

  /// How far the samples stray from the floor, leaving out the worst one.
  double noise(Run run) const {
    std::vector<double> errors{0};
    for (size_t i = run.first; i <= run.last; ++i) {
      errors.push_back(std::abs(std::log(times_[i] / floor_[i])));
    }
    std::ranges::sort(errors);
    return errors[errors.size() - 2];
  }

  std::span<const double> times_;
  std::vector<double> floor_;
};

}  // namespace

std::vector<Step> find_steps(std::span<const double> times, double least_ratio) {
  if (times.size() < 2 * plateau_samples) return {};
  const Shape shape(times);
  const std::vector<Run> plateaus = shape.plateaus();
  std::vector<Step> steps;
  size_t start = 0;
  for (size_t i = 0; i < plateaus.size(); ++i) {
    // The last rise need not level off: each further spilled register costs more, for one.
    const Run rise{plateaus[i].last,
                   i + 1 < plateaus.size() ? plateaus[i + 1].first : times.size() - 1};
    if (rise.first < rise.last && shape.is_step(rise, start, least_ratio)) {
      steps.push_back(shape.step(rise));
      start = rise.last;
    }
  }
  return steps;
}

}  // namespace ingot::probe
