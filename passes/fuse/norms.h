// A norm of one row, such as a decoder has for each token, is too little work for a launch.
#pragma once

#include <map>
#include <vector>

#include "passes/legalize/expand.h"

namespace ingot {

/// For each row that only `accepted` contractions read, as their left operand: the reductions over
/// all of it that nothing else needs, the nodes that lead from them to the row, and the maps that
/// only they read. Each of the contractions can compute these itself.
std::map<NodeId, NodeIds> find_norms(const Graph& graph, const std::vector<NodeIds>& users,
                                     const Accepts& accepted);

}  // namespace ingot
