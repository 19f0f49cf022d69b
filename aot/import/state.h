// Pairs an input with an output, so that the value is kept between calls.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "ir/graph.h"

namespace ingot {

/// Each pair names an input and an output of one dtype. If their shapes are fixed, they must be
/// equal. If they vary, as a key-value cache's do, the state is as large as either can be: the
/// input reads its first elements, the output replaces its first elements, and an output that only
/// appends to the input writes only what it appends.
Graph with_states(const Graph& graph,
                  const std::vector<std::pair<std::string, std::string>>& pairs);

}  // namespace ingot
