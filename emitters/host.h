// The target that plain "cpu" stands for.
#pragma once

#include "ir/target.h"

namespace ingot {

/// LLVM's names for what Linux reports in AT_HWCAP and AT_HWCAP2.
std::vector<std::string> aarch64_features(uint64_t hwcap, uint64_t hwcap2);

/// Whether the machine that we run on can execute a CPU target's code.
bool host_runs(const Target& target);

/// The best built-in profile that this machine runs, scheduled for its processor.
Target host_target();

}  // namespace ingot
