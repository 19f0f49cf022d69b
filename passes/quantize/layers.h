// Finds the products of a graph that quantization can work on: activations times float weights.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "passes/graph/walk.h"

namespace ingot {

struct Layer {
  NodeId node;
  /// That of its source node. Later layers of the same node have "#2", "#3" and so on added.
  std::string name;

  NodeId input;
  Access access;  // to the input, whose padding is part of it
  /// The input's axis along which each weight meets one position only; -1 if it has none.
  int channel_axis = -1;
  int64_t channels = 1;

  Read weights;
  /// The contraction's domain, with 1 along the axes that the weights do not use. In row-major
  /// order it is a matrix of [columns, depth].
  Dims weight_shape;
  int64_t columns = 1;
  int64_t depth = 1;

  /// Then it has no weights: see stored_results.h.
  bool only_stores() const { return !weights.node; }
};

bool is_computed_in_f32(DType dtype);

/// Importers leave some, which must not count as layers.
Graph without_dead_nodes(const Graph& graph);

/// For each node, whether it is made of float constants alone, and not of quantized ones.
std::vector<bool> find_float_weights(const Graph& graph);

/// Looks through views, and through conversions that widen a float.
Read trace_weights(const Graph& graph, const Read& read);

/// Those of the outermost graph, in its order. Sums that could overflow i32 are left out.
std::vector<Layer> find_layers(const Graph& graph);

/// Both are [columns, depth]. A layer that only stores has a weight of 1 for each channel.
struct LayerWeights {
  Tensor values;    // f32
  Tensor channels;  // i32: the input channel that each weight multiplies

  LayerWeights(const Graph& graph, const Layer& layer);
};

/// The elements of a dense tensor.
template <class Element>
std::span<const Element> elements_of(const Tensor& dense) {
  return {reinterpret_cast<const Element*>(dense.data), static_cast<size_t>(dense.size())};
}

}  // namespace ingot
