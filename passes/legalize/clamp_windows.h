// Takes the guards out of maximum and minimum pooling, whose padding no sampler can supply.
#pragma once

#include "ir/graph.h"

namespace ingot {

/// Such a window reads the tensor's edge again in place of its padding. That changes nothing where
/// the edge is in the window anyway, and other windows are left as they are.
Graph clamp_windows(const Graph& graph);

}  // namespace ingot
