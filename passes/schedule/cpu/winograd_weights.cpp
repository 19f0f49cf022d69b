#include "passes/schedule/cpu/winograd_weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "passes/schedule/writer/problem.h"

namespace ingot::cpu {
namespace {

/// Of what a weight's column and channel lead one to expect.
constexpr double negligible_ratio = 0x1p-12;
constexpr double most_negligible_share = 1.0 / 64;  // of all weights
constexpr double most_zero_share = 1.0 / 32;        // of any column's
/// It keeps a scaled input from hiding that the input itself could overflow a transform.
constexpr double least_scale = 0x1p-40;

/// Weights as [column][channel][tap].
class Filters {
 public:
  Filters(const Graph& graph, const Contraction& c, const std::vector<int>& channel_axes,
          const std::vector<int>& tap_axes)
      : columns_(c.size(c.n)), channels_(c.size(channel_axes)), taps_(c.size(tap_axes)) {
    Dims shape;
    Indices point(c.domain.size());
    for (const auto& part : {c.n, channel_axes, tap_axes}) {
      for (const int i : part) {
        point[i] = axis(static_cast<int>(shape.size()), c.domain[i]);
        shape.push_back(c.domain[i].constant());
      }
    }
    weights_ = pack(graph, c.columns, shape, point, {}, DType::f32).pack();
  }

  std::vector<double> channel_means() const {
    std::vector<double> means(channels_);
    for (int64_t column = 0; column < columns_; ++column) {
      for (int64_t channel = 0; channel < channels_; ++channel)
        means[channel] += mean_of(column, channel) / static_cast<double>(columns_);
    }
    return means;
  }

  bool are_dense(const std::vector<double>& channel_means) const {
    std::vector<int64_t> live;
    for (int64_t channel = 0; channel < channels_; ++channel) {
      if (!std::isfinite(channel_means[channel])) return false;
      if (channel_means[channel] > 0) live.push_back(channel);
    }
    const auto each = static_cast<double>(std::ssize(live) * taps_);
    const double usual = std::accumulate(channel_means.begin(), channel_means.end(), 0.0);
    double all = 0;
    double negligible = 0;
    for (int64_t column = 0; column < columns_; ++column) {
      double gain = 0;
      for (const int64_t channel : live) gain += mean_of(column, channel) / usual;
      if (gain == 0) continue;
      double zeros = 0;
      for (const int64_t channel : live) {
        zeros += count_up_to(0, column, channel);
        negligible +=
            count_up_to(negligible_ratio * gain * channel_means[channel], column, channel);
      }
      if (zeros > most_zero_share * each) return false;
      all += each;
    }
    return negligible <= most_negligible_share * all;
  }

 private:
  std::span<const float> filter(int64_t column, int64_t channel) const {
    return {
        reinterpret_cast<const float*>(weights_.data) + (((column * channels_) + channel) * taps_),
        static_cast<size_t>(taps_)};
  }

  double mean_of(int64_t column, int64_t channel) const {
    double sum = 0;
    for (const float weight : filter(column, channel)) sum += std::abs(weight);
    return sum / static_cast<double>(taps_);
  }

  double count_up_to(double magnitude, int64_t column, int64_t channel) const {
    return static_cast<double>(std::ranges::count_if(
        filter(column, channel), [&](float weight) { return std::abs(weight) <= magnitude; }));
  }

  int64_t columns_;
  int64_t channels_;
  int64_t taps_;
  Tensor weights_;
};

}  // namespace

WeightSurvey survey_weights(const Graph& graph, const Contraction& contraction,
                            const std::vector<int>& taps) {
  std::vector<int> channels;
  Dims shape;
  for (const int i : contraction.k) {
    const bool is_tap = std::ranges::count(taps, i) > 0;
    if (!is_tap) channels.push_back(i);
    shape.push_back(is_tap ? 1 : contraction.domain[i].constant());
  }
  const Filters filters(graph, contraction, channels, taps);
  std::vector<double> scales = filters.channel_means();
  const bool is_dense = filters.are_dense(scales);
  for (double& scale : scales) scale = std::max(scale, least_scale);
  return {Tensor::of(DType::f32, shape, scales), is_dense};
}

}  // namespace ingot::cpu
