// Finds the float tensors that would lie in memory between kernels even with every layer's input
// in bytes: what a residual sum, a pool or a concatenation waits for.
#pragma once

#include "passes/quantize/layers.h"

namespace ingot {

/// Each is given as a layer with no weights, whose `input` is the tensor. Its `node` and `name` are
/// those of the layer, pool or concatenation whose result it is, after any elementwise work.
/// `layers` are all that `find_layers` gives. Outputs, small tensors and a softmax's logits are
/// left out.
std::vector<Layer> find_stored_results(const Graph& graph, const std::vector<Layer>& layers);

}  // namespace ingot
