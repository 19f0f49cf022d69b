// Tensor cores multiply bytes, but not their distances from a zero point, which take nine bits.
#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace ingot {

/// Multiplies such distances as f16, which holds them exactly. The sums are f32, so this is only
/// done if they stay exact, or if the model makes floats of them anyway.
Graph widen_byte_products(const Graph& graph, const GpuTraits& gpu);

}  // namespace ingot
