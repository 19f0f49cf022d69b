// Packs buffers into one arena, so that those in use at the same time never overlap.
#pragma once

#include <cstdint>
#include <span>

namespace ingot {

struct Allocation {
  int64_t bytes = 0;
  int first = 0;  // the steps that use it, both inclusive
  int last = 0;
  int64_t offset = 0;
};

/// Sets each offset to a multiple of `alignment`, and returns the arena's size.
int64_t pack_arena(std::span<Allocation> allocations, int64_t alignment);

}  // namespace ingot
