// Finds the layers that int8 would harm, by running the model with them and without.
#pragma once

#include <functional>
#include <map>

#include "aot/tools/verify/runner.h"
#include "aot/tools/verify/stored.h"
#include "passes/quantize/activations.h"

namespace ingot {

/// Errors are the root of the summed squared differences, over that of the summed squares, in the
/// output that moves most.
struct Sensitivity {
  std::map<size_t, double> harmful;  // by position, each with the error that it alone causes
  double error = 0;                  // with all the others in int8
};

struct SensitivityOptions {
  double tolerance;
  CompileOptions compile;
  SessionOptions session;
  std::function<void(int done)> progress;  // of the layers
};

/// `model` has one entry point. It is compiled once, with a switch for each layer. Groups of layers
/// are tried together, so a model that int8 suits takes two runs of each call.
Sensitivity measure_sensitivity(const Model& model, const std::vector<IntegerLayer>& layers,
                                const std::vector<StoredCall>& calls,
                                const SensitivityOptions& options);

}  // namespace ingot
