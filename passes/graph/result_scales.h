#pragma once

#include "ir/graph.h"

namespace ingot {

/// Moves a per-channel scale that follows a short f32 contraction into its constant weights, as a
/// batch norm has. After a long one it costs nothing, and the weights are spared a copy. A
/// contraction with other users is left alone, since they need the unscaled result.
Graph fold_result_scales(const Graph& graph);

}  // namespace ingot
