// Running error analysis: the evaluator's results, each element with the error that ordinary
// rounding may give it. An element's error depends only on what that element is computed from.
#pragma once

#include <vector>

#include "ir/evaluate.h"

namespace ingot::testing {

struct Rounding {
  double unit = 0;       // the relative error of one operation
  double underflow = 0;  // and its absolute error, unless the result is zero
  /// Errors add as squares. Otherwise all have one sign, as they do on a flat image.
  bool independent = true;
};

struct Estimate {
  Tensor value;
  /// In f64. Zero for integers, NaNs and infinities; infinite where nothing can be said.
  Tensor error;

  static Estimate exact(const Tensor& value);
};

/// A sum is allowed a fixed share of its terms' magnitudes, however long it is. Comparisons and
/// roundings to whole numbers are taken to have exact operands.
std::vector<Estimate> estimate(const Graph& graph, const std::vector<Estimate>& inputs,
                               const Bindings& given, const Rounding& rounding);

}  // namespace ingot::testing
