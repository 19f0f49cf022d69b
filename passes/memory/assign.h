// Gives each stored tensor a buffer. Scatters, loops and states work in place where nothing still
// needs the old value, the operands of a concatenation are written straight into its slices, and a
// copy is made wherever that cannot be.
#pragma once

#include <vector>

#include "passes/fuse/group.h"
#include "passes/memory/buffer.h"

namespace ingot {

struct Task {
  enum class Kind : uint8_t { kernel, halo, loop };
  Kind kind;
  Group group;
  Placement destination;
  /// It writes only elements that have held nothing yet, so two such tasks never collide.
  bool fills = false;
  std::vector<Placement> carried;  // by a loop
};

struct Assignment {
  std::vector<Placement> placements;  // by node
  std::vector<Task> tasks;            // in an order that is right to run
};

/// The graph's ports lie at `inputs` and `outputs`, where a state has one placement in both. New
/// buffers are added to `buffers`.
Assignment assign_buffers(const Graph& graph, std::vector<Group> groups,
                          std::vector<Layout> layouts, const std::vector<Placement>& inputs,
                          const std::vector<Placement>& outputs, std::vector<Buffer>& buffers);

/// A new buffer in the arena.
Placement allocate(Layout layout, std::vector<Buffer>& buffers);

}  // namespace ingot
