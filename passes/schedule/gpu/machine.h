// The cost model's picture of a GPU: rates for one compute unit and latencies, in cycles. Only
// their ratios matter, and those differ little between GPUs.
#pragma once

#include <cstdint>

#include "passes/schedule/generator.h"

namespace ingot::gpu {

namespace machine {
inline constexpr double cycles_per_nanosecond = 1.75;
inline constexpr double launch = 1500;
inline constexpr double memory_latency = 500;
inline constexpr double barrier = 40;
inline constexpr double split_latency = 1800;  // a store, an atomic and a load, one after another
inline constexpr double global_bytes = 40;     // a cycle
inline constexpr double shared_bytes = 128;
inline constexpr double issue = 4;              // warp instructions a cycle
inline constexpr double dependent_issue = 2.5;  // cycles between one warp's instructions
inline constexpr double fetch = 2;              // cycles to fetch an instruction for the first time
inline constexpr int64_t registers = 65536;
inline constexpr int64_t threads = 2048;
}  // namespace machine

/// How a grid spreads over the compute units.
struct Occupancy {
  Occupancy(const GpuTraits& gpu, int64_t blocks, int64_t threads, int64_t registers,
            int64_t shared_bytes);

  double blocks;  // on the busiest unit
  double waves;   // how many times that unit is filled
};

/// Roughly, the instructions that the group's fused operations take for one element.
int fused_operations(const Problem& problem);

/// A time that is bound by two things that overlap, though never perfectly.
double overlap(double first, double second);

}  // namespace ingot::gpu
