// Has a GPU kernel record when it ran. Events between launches would stop them from overlapping, so
// this is how a tuner sees what a launch costs in use.
#pragma once

#include "ir/kernel.h"
#include "ir/timestamps.h"

namespace ingot {

/// The kernel with one more parameter, which it fills with its `Timestamps`.
Kernel with_timestamps(const Kernel& kernel);

}  // namespace ingot
