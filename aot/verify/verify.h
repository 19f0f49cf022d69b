// The `verify` command: compiles a model, runs it on each target, and checks the results.
#pragma once

#include <optional>
#include <string>

#include "aot/compile.h"
#include "aot/import/import.h"
#include "aot/run/session.h"

namespace ingot {

struct VerifyOptions {
  /// A model; or a folder with `model.*`, and with `test_data_set_N/{input,output}_K.pb` if results
  /// are stored. Without them the evaluator is the reference, on seeded inputs.
  std::string path;
  ImportOptions import;
  CompileOptions compile;
  SessionOptions session;
  std::optional<double> tolerance;  // by default, that of the narrowest float in use
};

/// Reports on standard output, and throws `Error` if any result is wrong.
void verify_model(const VerifyOptions& options);

}  // namespace ingot
