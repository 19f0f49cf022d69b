// Keeps weights as narrow as the model stores them. It must come before constants are folded, which
// would widen them.
#pragma once

#include "ir/graph.h"

namespace ingot {

/// Finds the constants that contractions and gathers read. Halves that are cast to f32 are read as
/// they are. A matrix of integers that is turned into floats becomes `node::Weights`, and so does
/// one of floats that is both gathered from and multiplied by, so that it is stored once.
Graph pack_weights(const Graph& graph);

/// Gives a GPU's contractions plain constants, which its generators arrange in their own way.
Graph unpack_weights(const Graph& graph);

}  // namespace ingot
