// How much work a launch does, for cost models and for reports.
#pragma once

#include <span>

#include "passes/schedule/writer/problem.h"

namespace ingot {

/// A launch with its sources and its amount of work filled in.
Launch describe_work(const Problem& problem);
/// The same for problems in one kernel, each of whose results passes straight to the next.
Launch describe_work(std::span<const Problem> chain);

}  // namespace ingot
