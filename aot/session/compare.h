// Judges a result against the expected one.
#pragma once

#include <string>

#include "ir/tensor.h"

namespace ingot {

struct Comparison {
  double error = 0;     // the largest difference, as a fraction of the largest expected value
  std::string problem;  // empty if they agree
};

/// Floats may differ by `tolerance` in that measure, and must have their NaNs and infinities in the
/// same places. Everything else must be equal.
Comparison compare(const Tensor& actual, const Tensor& expected, double tolerance);

}  // namespace ingot
