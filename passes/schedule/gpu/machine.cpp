#include "passes/schedule/gpu/machine.h"

#include <algorithm>
#include <cmath>

namespace ingot::gpu {

Occupancy::Occupancy(const GpuTraits& gpu, int64_t count, int64_t threads, int64_t registers,
                     int64_t shared_bytes) {
  const int64_t resident = std::clamp<int64_t>(
      std::min({machine::threads / threads, machine::registers / (threads * registers),
                gpu.shared_bytes / (shared_bytes + 1024)}),
      1, 32);
  const int64_t busiest = ceil_div(count, gpu.compute_units);
  blocks = static_cast<double>(busiest);
  waves = static_cast<double>(ceil_div(busiest, resident));
}

int fused_operations(const Problem& problem) {
  int total = 0;
  for (const NodeId member : problem.group.members) {
    if (const auto* map = problem.graph[member].as<node::Map>()) total += info(map->op).cost;
  }
  return total;
}

double overlap(double first, double second) {
  return std::sqrt((first * first) + (second * second));
}

}  // namespace ingot::gpu
