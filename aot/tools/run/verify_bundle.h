// `ingot-run verify`: checks a finished bundle against stored outputs, with no model or compiler.
#pragma once

#include <optional>
#include <string>

#include "aot/tools/run/run.h"

namespace ingot {

struct VerifyBundleOptions {
  RunOptions run;
  std::string folder;  // one data set, or several as `test_data_set_N`
  std::optional<double> tolerance;
};

/// Calls the bundle once for each data set, in order, keeping its state. Reports on standard
/// output, and throws `Error` if any result is wrong.
void verify_bundle(const VerifyBundleOptions& options);

}  // namespace ingot
