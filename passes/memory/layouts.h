// Chooses how each stored tensor lies in memory, where that is ours to choose.
#pragma once

#include <vector>

#include "ir/layout.h"
#include "ir/target.h"
#include "passes/fuse/group.h"

namespace ingot {

/// A layout for every input, constant, loop result and root, by node:
/// - the axis that its writer or its readers run along is innermost;
/// - on a CPU, padding that a window reads is a halo;
/// - on a GPU, what a contraction may round is stored rounded.
std::vector<Layout> choose_layouts(const Graph& graph, const std::vector<Group>& groups,
                                   const Target& target);

}  // namespace ingot
