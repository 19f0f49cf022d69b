// What a caller sees of a model, which is the same on every target.
#pragma once

#include <vector>

#include "passes/memory/buffer.h"

namespace ingot {

/// A program without variants. Throws `Error` if entries disagree about a state.
Program describe_interface(const Model& model);

struct PortPlacements {
  std::vector<Placement> inputs;
  std::vector<Placement> outputs;
};

/// Where an entry's ports lie: with the caller, or in the state. Adds their buffers to `buffers`.
PortPlacements place_ports(const Graph& graph, const std::vector<StateInfo>& states,
                           std::vector<Buffer>& buffers);

}  // namespace ingot
