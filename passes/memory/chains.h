// Finds the tasks whose result only the next kernel reads, so that it need not be stored whole.
#pragma once

#include <vector>

#include "passes/memory/assign.h"

namespace ingot {

/// For each task, the position of the kernel just before it, if that one's result lies alone in an
/// arena buffer and this one is its only reader; otherwise -1. Both write only what is new.
std::vector<int> find_feeders(const Assignment& assignment, const std::vector<Buffer>& buffers);

}  // namespace ingot
