// Adds the copies that the plan cannot do without.
#pragma once

#include "ir/graph.h"

namespace ingot {

/// Gives each output a computed node of its own, unless it is a state that stays as it is, and
/// marks what a loop carries as states of its body.
Graph isolate_outputs(const Graph& graph);

/// Has each convolution read a tensor whose layout is ours to choose, so that padding
/// can be a halo and channels can be contiguous. f16 rows that a product would widen element by
/// element are widened first.
Graph isolate_windows(const Graph& graph);

}  // namespace ingot
