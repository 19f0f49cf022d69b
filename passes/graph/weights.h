// Keeps weights as narrow as the model stores them.
#pragma once

#include "ir/graph.h"

namespace ingot {

/// Finds the constants that contractions and gathers read, before folding would widen them. f16
/// and bf16 that are cast to f32 are read as they are. Integers that become floats, by a
/// `Dequantize` or by the same in arithmetic, become a weight matrix.
Graph find_narrow_weights(const Graph& graph);

struct FloatMatrix {
  Tensor values;  // [depth, columns]
  Indices place;  // the row and the column that the reader wants
};

/// The operand of a contraction or a gather, if it is a constant matrix of floats.
std::optional<FloatMatrix> float_matrix(const Graph& graph, const Node& reader, size_t operand);

/// A weight matrix is a `Dequantize` of [depth, columns] whose `bits` are set. Its scales and zero
/// points are constants of [blocks, columns], and integer zero points fit those bits. Its values
/// depend on constants alone, and are not computed until they are packed.
bool is_weight_matrix(const Node& node);

}  // namespace ingot
