// Gives a graph further outputs, from which calibration learns what its tensors hold.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "passes/quantize/layers.h"

namespace ingot {

/// Positions are those of outputs. Each is in f32.
struct Probes {
  /// The input of some layers that agree on its channels.
  struct Input {
    std::vector<Layer> layers;  // one that only stores comes last
    size_t values;
    size_t peak;  // a scalar: the largest magnitude, or a NaN if there is one
  };
  /// What a GPU would hold in f16 for a source node's products.
  struct Operands {
    std::set<size_t> peaks;
    double constant_peak = 0;
  };

  std::vector<Input> inputs;
  std::map<std::string, Operands> operands;
};

/// The nodes and outputs that the graph has keep their numbers.
Probes add_probes(Graph& graph);

}  // namespace ingot
