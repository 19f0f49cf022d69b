// The target that plain "cpu" stands for.
#pragma once

#include "ir/target.h"

namespace ingot {

/// Whether the machine that we run on can execute a CPU target's code.
bool host_runs(const Target& target);

/// The best built-in profile that this machine runs, scheduled for its processor.
Target host_target();

}  // namespace ingot
