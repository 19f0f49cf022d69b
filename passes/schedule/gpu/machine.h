// What the cost models of the GPU generators share. They count the cycles of the busiest compute
// unit, and their constants are fitted to timings of single kernels within whole networks.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "passes/schedule/writer/generator.h"

namespace ingot::gpu {

namespace machine {
inline constexpr double cycles_per_nanosecond = 1.75;
inline constexpr int64_t registers = 65536;
inline constexpr int64_t threads = 2048;
}  // namespace machine

/// How a grid spreads over the compute units.
struct Occupancy {
  Occupancy(const GpuTraits& gpu, int64_t blocks, int64_t threads, int64_t registers,
            int64_t shared_bytes);

  double blocks;  // on the busiest unit
  double waves;   // how many times that unit is filled
  /// The blocks take more than half of a unit, so they cannot start beside another kernel's.
  bool starts_late;
};

/// Roughly, the instructions that the group's fused operations take for one element.
int fused_operations(const Problem& problem);

/// A time that is bound by several things that overlap, though never perfectly.
double overlap(std::initializer_list<double> times);

inline double real(int64_t value) { return static_cast<double>(value); }

}  // namespace ingot::gpu
