// The one cost model of the GPU generators. A generator counts what a candidate does, its *terms*;
// a target's costs say what each count takes; and `gpu_cycles` combines the two.
//
// Costs are regression weights, which scripts/fit_gpu_costs.py can fit to timings of kernels. Each
// is in cycles for one of what it names, but absorbs whatever else comes with that, so it is no
// specification of the hardware.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace ingot {

/// The parts of a kernel's time on the busiest compute unit, as a tree: each follows its parent.
enum class Part : uint8_t {
  kernel,
  steady_state,
  device_memory,
  latency,  // of one block with the device to itself, for each wave of blocks
  blocks,   // for which each block keeps the unit busy
  pipes,
  global_memory,
  shared_memory,
  multipliers,
  issue,
};

struct PartInfo {
  std::string_view name;
  Part parent;
  /// What it holds overlaps, though never perfectly, so it takes the root of the sum of squares.
  /// Otherwise it takes the sum.
  bool overlaps = false;
};

enum class Cost : uint8_t {
  launch,
  tile_setup,
  row_thread,
  fetched_instruction,
  weight_byte,
  wgmma_weight_byte,
  exposed_instruction,
  wgmma_exposed_instruction,
  exposed_start,
  late_start,
  wgmma_late_start,
  tensor_byte,
  wgmma_tensor_byte,
  first_load,
  load,
  wgmma_load,
  serial_byte,
  wgmma_serial_byte,
  row_load,
  epilogue_load,
  barrier,
  wgmma_barrier,
  softmax_step,
  shuffle,
  shared_exchange,
  split_k,
  dependent_instruction,
  wgmma_dependent_instruction,
  row_block,
  epilogue_instruction,
  wgmma_epilogue_instruction,
  sum_byte,
  result_byte,
  wgmma_result_byte,
  held_result,
  partial_sum_byte,
  operand_byte,
  wgmma_operand_byte,
  window_byte,
  shared_byte,
  mma_byte,
  fma,
  instruction,
};

struct CostInfo {
  Cost cost;
  std::string_view name;  // a key of a profile's "costs"
  Part part;
  double cycles;  // built in
  std::string_view meaning;
};

/// In the order of their enumerations.
std::span<const PartInfo> gpu_parts();
std::span<const CostInfo> gpu_costs();

/// Cycles are those of this clock, whatever the card's.
inline constexpr double gpu_cycles_per_nanosecond = 1.75;

/// Both lists have a number for each `Cost`.
double gpu_cycles(std::span<const double> costs, std::span<const double> terms);

}  // namespace ingot
