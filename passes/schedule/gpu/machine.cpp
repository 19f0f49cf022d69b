#include "passes/schedule/gpu/machine.h"

#include <algorithm>
#include <cmath>

#include "passes/schedule/gpu/grid.h"

namespace ingot::gpu {

Occupancy::Occupancy(const GpuTraits& gpu, int64_t count, int64_t threads, int64_t registers,
                     int64_t shared_bytes)
    : threads(threads) {
  // Times are estimated for a typical card, which has more than sm_90 and sm_100 may take.
  const int64_t unit_bytes = gpu.sm == 90 || gpu.sm == 100 ? 227 << 10 : gpu.shared_bytes;
  const int64_t resident = std::clamp<int64_t>(
      std::min({machine::threads / threads, machine::registers / (threads * registers),
                (unit_bytes + reserved_shared_bytes) / (shared_bytes + reserved_shared_bytes)}),
      1, 32);
  const int64_t busiest = ceil_div(count, gpu.compute_units);
  blocks = real(busiest);
  waves = real(ceil_div(busiest, resident));
  starts_late = gpu.dependent_launch && shared_bytes > even_share(gpu, busiest);
}

Estimate::Estimate(const GpuTraits& gpu, const Occupancy& occupancy)
    : costs_(gpu.costs), occupancy_(occupancy), terms_(costs_.size()) {
  add(Cost::launch);
}

void Estimate::add(Cost cost, double count) {
  const auto i = static_cast<size_t>(cost);
  const Part part = gpu_costs()[i].part;
  if (part == Part::latency) count *= occupancy_.waves;
  if (part >= Part::blocks) count *= occupancy_.blocks;
  terms_[i] += count;
}

Estimate Estimate::mean(std::span<const Estimate> estimates) {
  Estimate result = estimates[0];
  for (size_t i = 0; i < result.terms_.size(); ++i) {
    for (const Estimate& other : estimates.subspan(1)) result.terms_[i] += other.terms_[i];
    result.terms_[i] /= real(std::ssize(estimates));
  }
  return result;
}

Candidate Estimate::candidate(std::string name, std::function<void(KernelWriter&)> write) const {
  return {.name = std::move(name),
          .cost = gpu_cycles(costs_, terms_) / gpu_cycles_per_nanosecond,
          .write = std::move(write),
          .terms = terms_,
          .threads = occupancy_.threads};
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
