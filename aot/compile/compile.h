// Compiles a model for its targets.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "passes/pipeline.h"

namespace ingot {

struct CompileOptions : PassOptions {
  std::vector<Target> targets;
  /// Is told what is being done, and how much of it is done.
  std::function<void(std::string_view stage, int done, int total)> progress;
};

/// The result is ready for the bundle writer.
Program compile(Model model, const CompileOptions& options);

}  // namespace ingot
