// From an imported model to kernels and plans. The order of the passes is here, and that of
// those for one kind of target in families.cpp.
#pragma once

#include <vector>

#include "ir/program.h"
#include "passes/plan/options.h"

namespace ingot {

/// A program with one variant a target, complete but for the variants' code and the provenance.
Program lower(Model model, const std::vector<Target>& targets, const PassOptions& options);

}  // namespace ingot
