// Orders a graph's groups so that few bytes are alive at once.
#pragma once

#include <vector>

#include "passes/fuse/group.h"

namespace ingot {

/// The groups come, and leave, in an order that is right to run. It changes only if that lowers
/// the peak, and whatever may work in place stays behind all that came before it.
std::vector<Group> order_for_memory(const Graph& graph, std::vector<Group> groups);

}  // namespace ingot
