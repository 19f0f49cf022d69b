// Packs buffers into one arena, so that those in use at the same time overlap only as they allow.
#pragma once

#include <cstdint>
#include <map>
#include <span>

namespace ingot {

struct Allocation {
  int64_t bytes = 0;
  int first = 0;  // the steps that use it, both inclusive
  int last = 0;
  /// It may overlap these others, given by position, if it starts that many bytes before them.
  std::map<size_t, int64_t> leads;
  bool is_port = false;  // it never overlaps another port
  int64_t offset = 0;
};

/// Sets each offset to a multiple of `alignment`, and returns the arena's size. A `thorough` search
/// takes some milliseconds more.
int64_t pack_arena(std::span<Allocation> allocations, int64_t alignment, bool thorough = false);

}  // namespace ingot
