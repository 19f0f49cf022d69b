// GroupNorm and InstanceNorm have a few very long rows, which a GPU would read once for the mean
// and again for the variance, each time with split-K.
#pragma once

#include "ir/graph.h"

namespace ingot {

/// Has one kernel find the mean and the squared deviations of short pieces of each row, and a small
/// second one join those, by the formula of Chan, Golub and LeVeque.
Graph split_long_norms(const Graph& graph);

}  // namespace ingot
