// Moves tensors from the arena into images, and shares images among those that never meet.
#pragma once

#include <map>

#include "passes/memory/arena.h"
#include "passes/memory/assign.h"

namespace ingot {

/// Makes an image of each buffer from number `first` on that can be one: it holds floats, and each
/// kernel that writes it writes whole pixels and does not read it.
void move_to_images(const Graph& graph, Assignment& assignment, std::vector<Buffer>& buffers,
                    int first, const GpuTraits& gpu);

/// Gives each of those buffers one of the variant's images, which grow in number as needed.
/// `lifetimes` are by buffer.
void pool_images(const std::map<int, Allocation>& lifetimes, std::vector<Buffer>& buffers,
                 Variant& variant);

}  // namespace ingot
