// From an imported model to kernels and plans. This is the only place that knows the order.
#pragma once

#include <vector>

#include "ir/program.h"
#include "passes/plan/options.h"

namespace ingot {

/// A program with one variant a target, complete but for the variants' code and the provenance.
Program lower(Model model, const std::vector<Target>& targets, const PassOptions& options);

}  // namespace ingot
