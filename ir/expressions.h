// The index expressions that a node holds, whatever its kind.
#pragma once

#include "ir/graph.h"

namespace ingot {

/// Its extents, coordinates and guards, and those of every node in a loop's body.
Indices expressions(const Node& node);

}  // namespace ingot
