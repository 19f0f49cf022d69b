// The `verify` command: compiles a model, runs it on each target, and checks the results.
#pragma once

#include <optional>
#include <string>

#include "aot/compile/quantize.h"
#include "aot/import/import.h"
#include "aot/session/session.h"
#include "aot/tools/verify/stored.h"

namespace ingot {

struct VerifyOptions {
  /// Each is a model; or a folder with `model.*`, and with `test_data_set_N` folders if
  /// results are stored. Without them the evaluator is the reference, on seeded inputs.
  std::vector<std::string> paths;
  TensorSources inputs;  // if there are any, they replace the stored or seeded ones
  ImportOptions import;
  QuantizeOptions quantize;
  CompileOptions compile;
  SessionOptions session;
  std::optional<double> tolerance;  // by default, that of the narrowest float in use
  bool lists_layers = false;
};

/// Reports on standard output, and throws `Error` if any model is refused or any result is wrong.
void verify_models(const VerifyOptions& options);

/// For floats, as a fraction of the largest expected value.
double default_tolerance(const Model& model, const PassOptions& options, const Target& target);

}  // namespace ingot
