// Pairs an input with an output, so that the value is kept between calls.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "ir/graph.h"

namespace ingot {

/// Each pair names an input and an output of one dtype, or with a `*` in both, all that match. An
/// entry point that has only the input reads the state, and one with only the output writes it.
///
/// Shapes must be equal, except along an axis that varies somewhere, as a key-value cache's does.
/// The state is then as large as any of them can be: the input reads its first elements, the output
/// replaces its first elements, and an output that appends to the input writes only what is new.
void add_states(Model& model, const std::vector<std::pair<std::string, std::string>>& pairs);

}  // namespace ingot
