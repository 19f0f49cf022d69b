// The values that each channel of a tensor takes, in memory that does not grow with the samples.
#pragma once

#include <array>
#include <vector>

#include "ir/tensor.h"

namespace ingot {

/// The magnitudes of a channel's values of one sign, in four bins an octave.
class Histogram {
 public:
  /// Magnitudes are given as fractions of the tensor's largest, so none is above 1.
  void add(float magnitude);

  float peak() const { return peak_; }
  /// The sum of the squared errors of magnitudes that are rounded to multiples of `step`, and
  /// clipped at `limit`.
  double squared_error(double step, double limit) const;

 private:
  static constexpr int bins = 48;

  std::array<float, bins> counts_{};  // the largest magnitudes first
  float peak_ = 0;
};

/// What some of the samples gave.
struct Distribution {
  struct Channel {
    Histogram positive;
    Histogram negative;
    double sum = 0;
    double squares = 0;
  };

  std::vector<Channel> channels;
  double count = 0;  // of values in each

  /// `values` is in f32, and `unit` is no less than any of their magnitudes. With an `axis` of -1
  /// they are all of one channel.
  void add(const Tensor& values, int axis, float unit);
};

}  // namespace ingot
