#include "passes/schedule/gpu/machine.h"

#include <algorithm>
#include <cmath>

#include "passes/schedule/gpu/grid.h"

namespace ingot::gpu {

Occupancy::Occupancy(const GpuTraits& gpu, int64_t count, int64_t threads, int64_t registers,
                     int64_t shared_bytes) {
  // Times are estimated for a typical card, and Hopper has more than the portable sm_90 may take.
  const int64_t unit_bytes = gpu.sm == 90 ? 227 << 10 : gpu.shared_bytes;
  const int64_t resident = std::clamp<int64_t>(
      std::min({machine::threads / threads, machine::registers / (threads * registers),
                (unit_bytes + reserved_shared_bytes) / (shared_bytes + reserved_shared_bytes)}),
      1, 32);
  const int64_t busiest = ceil_div(count, gpu.compute_units);
  blocks = real(busiest);
  waves = real(ceil_div(busiest, resident));
  starts_late = gpu.dependent_launch && shared_bytes > even_share(gpu, busiest);
}

int fused_operations(const Problem& problem) {
  int total = 0;
  for (const NodeId member : problem.group.members) {
    if (const auto* map = problem.graph[member].as<node::Map>()) total += info(map->op).cost;
  }
  return total;
}

double overlap(std::initializer_list<double> times) {
  double squares = 0;
  for (const double time : times) squares += time * time;
  return std::sqrt(squares);
}

}  // namespace ingot::gpu
