// The sizes of caches and of their lines, on any device that can follow a chain of indices.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "aot/tools/probe/findings.h"

namespace ingot::probe {

/// A cycle through some of an array's words. Each holds the index of the next, so loads cannot
/// overlap, and the order is random, so they cannot be fetched ahead.
struct Chain {
  size_t words;
  std::vector<uint32_t> order;

  void link(std::span<uint32_t> array) const;
  uint32_t after(size_t loads) const { return order[loads % order.size()]; }
};

struct Memory {
  /// The nanoseconds that one load of a chain takes, once the caches hold what they can of it.
  std::function<double(const Chain&)> latency;
  int64_t bytes;  // that a chain may span
  int passes;
  /// Of one level's latency to the last one's. Running out of address translations costs less.
  double least_ratio;
  std::vector<int64_t> reported_levels;  // one for each level to expect; 0 if its size is not told
  int64_t reported_line = 0;
  /// More passes over the small sizes, after each full one. They are cheap, and may catch a moment
  /// when a core's other hardware thread leaves its caches alone.
  int short_passes = 0;
};

/// Adds "l1_bytes", "l1_ns" and so on, and "line_bytes", with their curves.
void probe_caches(const Memory& memory, Findings& findings);

}  // namespace ingot::probe
