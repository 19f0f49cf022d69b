// Runs independent GPU kernels side by side in one launch, each in its own range of the blocks.
// That saves launches, and small kernels together keep more of the device busy.
#pragma once

#include <span>
#include <string>

#include "passes/plan/finish.h"

namespace ingot {

/// A launch whose kernel is not yet among the variant's.
struct DraftLaunch {
  Kernel kernel;
  std::string name;
  DraftStep step;
};

/// Whether `next` can run beside `others`, which can run beside each other.
bool can_merge(std::span<const DraftLaunch> others, const DraftLaunch& next, const GpuTraits& gpu);

DraftLaunch merge(std::span<const DraftLaunch> parts);

}  // namespace ingot
