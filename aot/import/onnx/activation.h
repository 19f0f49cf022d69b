// Activation functions by name, as recurrent and fused operators list them in attributes.
#pragma once

#include <string>
#include <vector>

#include "aot/import/ops/value.h"

namespace ingot::onnx {

struct Activation {
  ops::Value (*function)(ops::Value x, double alpha, double beta);
  double alpha;
  double beta;

  ops::Value operator()(ops::Value x) const { return function(x, alpha, beta); }
};

/// Each function that has an alpha or a beta takes the next one, or its default when none is left.
std::vector<Activation> parse_activations(const std::vector<std::string>& names,
                                          const std::vector<double>& alphas,
                                          const std::vector<double>& betas);

}  // namespace ingot::onnx
