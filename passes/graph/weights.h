// Keeps weights as narrow as the model stores them, and stores each of them once.
#pragma once

#include "ir/graph.h"

namespace ingot {

/// Finds the constants that contractions and gathers read, before folding would widen them. f16
/// and bf16 that are cast to f32 are read as they are. Integers that become floats, by a
/// `Dequantize` or by the same in arithmetic, become a weight matrix.
Graph find_narrow_weights(const Graph& graph);

/// Makes a weight matrix of floats that are both gathered from and multiplied by, as a tied
/// embedding is. Both readers then ask for one layout.
Graph tie_embeddings(const Graph& graph);

/// A weight matrix is a `Dequantize` of [depth, columns] whose `bits` are set. Its scales and zero
/// points are constants of [blocks, columns], and integer zero points fit those bits. Its values
/// depend on constants alone, and are not computed until they are packed.
bool is_weight_matrix(const Node& node);

}  // namespace ingot
