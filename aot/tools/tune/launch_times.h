// What each launch of a variant costs in use, from the times that its kernels record.
#pragma once

#include <span>
#include <vector>

#include "aot/bundle/bundle_file.h"

namespace ingot {

/// For each of a plan's commands, the nanoseconds by which it put off the end of the work so far.
/// `state` is as the last run left it.
std::vector<double> launch_times(const BundleFile& file, const ingot_format_plan& plan,
                                 std::span<const std::byte> state);

}  // namespace ingot
