#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace ingot {

/// Finds a product of halves, anything element by element, a softmax and a second product, and
/// makes the last one take the softmax itself, so that the scores are never stored. That needs
/// tensor cores, heads of up to 128 features, and scores that nothing else reads.
Graph recognise_attention(const Graph& graph, const Target& target);

}  // namespace ingot
