// When each part of the arena holds a value. A plan no longer knows its buffers, only the bytes
// that each launch reads and writes, so they are worked out from those.
#pragma once

#include <cstdint>
#include <vector>

namespace ingot {

struct Plan;
struct Variant;

struct Lifetime {
  int64_t offset = 0;
  int64_t bytes = 0;
  int first = 0;  // launches of the plan, counted without its repeats
  int last = 0;
};

/// What a loop reads from before it lives until the loop ends.
std::vector<Lifetime> arena_lifetimes(const Plan& plan, const Variant& variant);

/// The arena that is in use during one launch. Bytes that several buffers share count once.
int64_t bytes_in_use(const std::vector<Lifetime>& lifetimes, int launch);

}  // namespace ingot
