// Tensor cores wait for an operand that is gathered an element at a time, as the caller's f32
// tensors and an image's three channels are.
#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace ingot {

/// Gives such a product a copy of its operand that it can move in vectors, where a kernel computes
/// the operand anyway, or where the product is large enough to repay a launch.
Graph stage_operands(const Graph& graph, const GpuTraits& gpu);

}  // namespace ingot
