#include "aot/tools/calibrate/distribution.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "passes/quantize/layers.h"

namespace ingot {
namespace {

// A bin is a float's exponent and the top two bits of its mantissa, counted down from 1.
constexpr int dropped_bits = 21;
constexpr int bin_of_one = std::bit_cast<int32_t>(1.0F) >> dropped_bits;

float lower_edge(int bin) { return std::bit_cast<float>((bin_of_one - bin) << dropped_bits); }

}  // namespace

void Histogram::add(float magnitude) {
  const int bin = bin_of_one - (std::bit_cast<int32_t>(magnitude) >> dropped_bits);
  if (bin < bins) ++counts_[std::max(bin, 0)];
  peak_ = std::max(peak_, magnitude);
}

double Histogram::squared_error(double step, double limit) const {
  const double rounding = step * step / 12;
  double total = 0;
  for (int bin = 0; bin < bins; ++bin) {
    if (counts_[bin] == 0) continue;
    const double middle = (lower_edge(bin) + std::min(lower_edge(bin - 1), peak_)) / 2;
    const double excess = std::max(middle - limit, 0.0);
    total += counts_[bin] * (std::min(rounding, middle * middle) + (excess * excess));
  }
  return total;
}

void Distribution::add(const Tensor& values, int axis, float unit) {
  if (values.size() == 0) return;
  const Tensor dense = values.dense();
  const std::span<const float> all = elements_of<float>(dense);
  const int64_t run = element_count(std::span(dense.shape).subspan(axis + 1));
  size_t next = 0;
  for (int64_t first = 0; first < dense.size(); first += run) {
    Channel& channel = channels[next];
    next = next + 1 == channels.size() ? 0 : next + 1;
    for (const float value : all.subspan(first, run)) {
      const float x = value / unit;
      (x < 0 ? channel.negative : channel.positive).add(std::abs(x));
      channel.sum += x;
      channel.squares += static_cast<double>(x) * x;
    }
  }
  count += static_cast<double>(dense.size()) / static_cast<double>(channels.size());
}

}  // namespace ingot
