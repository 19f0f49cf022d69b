// Makes layers multiply bytes. It only adds `Quantize` and `Dequantize` nodes, of which
// passes/graph/integers.h then makes integer products.
#pragma once

#include <vector>

#include "passes/quantize/layers.h"

namespace ingot {

/// How a tensor becomes bytes: round(x / its channel's step) + zero point, from 0 to 255.
///
/// An integer product allows one scale for the whole sum, so the steps are multiplied into the
/// weights. That is cross-layer equalization, but it holds across any activation function.
struct InputRanges {
  std::vector<float> steps;
  int zero_point = 0;
  /// Of each channel. Bias correction takes away what the weights' rounding makes of them.
  std::vector<float> means;
};

struct IntegerLayer {
  Layer layer;
  /// Layers that have the same input and the same ranges share its bytes. With none, all that one
  /// result sums over, such as a whole image, gets a scale at run time.
  const InputRanges* ranges = nullptr;
};

struct IntegerOptions {
  /// Of the activations: i8 or u8, whichever the processor prefers. The results are the same.
  DType bytes = DType::i8;
  /// Adds a last input, with a boolean for each layer that chooses between its result in integers
  /// and that in floats.
  bool adds_switches = false;
};

/// Weights are symmetric, with a scale for each column. A layer that only stores has its input
/// rounded for all its readers.
Graph quantize_layers(const Graph& graph, const std::vector<IntegerLayer>& layers,
                      const IntegerOptions& options);

}  // namespace ingot
