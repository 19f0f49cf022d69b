// A resize interpolates one axis after another, and a gather reads only what is stored. On a GPU
// the tensor in between costs more than the arithmetic that it saves.
#pragma once

#include "ir/graph.h"

namespace ingot {

/// Where two gathers alone read a weighted sum of two gathers, as in bilinear interpolation, has
/// them gather from its source instead.
Graph merge_gathers(const Graph& graph);

}  // namespace ingot
