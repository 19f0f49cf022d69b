#include "passes/plan/arena.h"

#include <algorithm>
#include <vector>

#include "ir/index.h"

namespace ingot {

// Largest first, each at the lowest offset that is free for all its life.
int64_t pack_arena(std::span<Allocation> allocations, int64_t alignment) {
  std::vector<Allocation*> by_size;
  for (Allocation& allocation : allocations) by_size.push_back(&allocation);
  std::ranges::sort(by_size, {}, [](Allocation* a) { return std::pair(-a->bytes, a); });

  int64_t size = 0;
  std::vector<const Allocation*> by_offset;
  for (Allocation* next : by_size) {
    next->offset = 0;
    for (const Allocation* other : by_offset) {
      if (other->last < next->first || next->last < other->first) continue;
      if (next->offset + next->bytes <= other->offset) break;
      next->offset = std::max(next->offset, round_up(other->offset + other->bytes, alignment));
    }
    by_offset.insert(std::ranges::upper_bound(by_offset, next->offset, {}, &Allocation::offset),
                     next);
    size = std::max(size, round_up(next->offset + next->bytes, alignment));
  }
  return size;
}

}  // namespace ingot
