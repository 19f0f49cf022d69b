// Keeps weights as narrow as the model stores them.
#pragma once

#include <optional>
#include <vector>

#include "passes/graph/walk.h"

namespace ingot {

struct WeightParts;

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

/// The same for floats that are computed from constants, which `reader` reads at `source`.
std::optional<FloatMatrix> computed_matrix(const Graph& graph, const Node& reader,
                                           const Read& source);

/// A weight matrix is a `Dequantize` of [depth, columns] whose `bits` are set. Its parameters are
/// of [blocks, columns], and its scales and minima may be weight matrices of bytes. All its
/// operands depend on constants alone, and are not computed until they are packed.
bool is_weight_matrix(const Node& node);

/// A weight matrix taken apart, and put together.
WeightParts parts_of(const Graph& graph, const Node& matrix);
NodeId add_weight_matrix(Graph& graph, const WeightParts& parts);

/// For each node, whether a weight matrix is made from it. Passes leave those as they are: folding
/// them would hold every 4-bit weight of a model in a byte.
std::vector<bool> find_weight_recipes(const Graph& graph);

}  // namespace ingot
