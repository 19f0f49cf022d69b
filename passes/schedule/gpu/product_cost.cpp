#include "passes/schedule/gpu/product_cost.h"

#include <algorithm>

#include "passes/schedule/gpu/warp.h"
#include "passes/schedule/writer/reduction.h"
#include "passes/schedule/writer/work.h"

namespace ingot::gpu {
namespace {

/// The instructions that the written code takes, on average, for each of these.
namespace instructions {
constexpr double step = 20;
constexpr double gathered_element = 15;
constexpr double dequantized_element = 2.6;
constexpr double bulk_copy = 10;
constexpr double wgmma = 6;
constexpr double epilogue = 53;
constexpr double stored_vector = 14;
/// An epilogue that runs more than this is a loop, so no more of it is fetched.
constexpr double longest_epilogue = 1500;
}  // namespace instructions

Cost either(const Tiling& t, Cost plain, Cost wgmma) { return t.by_warpgroups ? wgmma : plain; }

}  // namespace

ProductCost::ProductCost(const Problem& problem, const Product& product)
    : gpu_(problem.target.gpu),
      p_(product),
      operations_(fused_operations(problem)),
      traffic_(real(describe_work(problem).bytes_moved)) {}

Estimate ProductCost::estimate(const Tiling& t) const {
  const Occupancy occupancy(gpu_, element_count(t.blocks(p_)), t.threads(p_), registers(t),
                            t.shared_bytes(p_));
  // The share of the weights that programmatic dependent launch fetches while earlier kernels run.
  const double prefetched =
      p_.columns.packed && gpu_.dependent_launch
          ? (p_.columns.copied ? t.ahead : 1) / real(t.steps(p_)) / occupancy.waves
          : 0;
  Estimate e(gpu_, occupancy);
  add_start(e, t, occupancy, prefetched);
  add_work(e, t, prefetched);
  add_latency(e, t);
  // With one block to a unit, nothing else runs during its epilogue.
  if (occupancy.waves == occupancy.blocks) {
    e.add(either(t, Cost::exposed_instruction, Cost::wgmma_exposed_instruction),
          (occupancy.waves - 1) * end_instructions(t));
  }
  if (p_.mma) {
    e.add(either(t, Cost::tensor_byte, Cost::wgmma_tensor_byte), traffic_);
    e.add(Cost::exposed_start, (occupancy.waves - 1) * occupancy.waves / occupancy.blocks);
  }
  return e;
}

void ProductCost::add_start(Estimate& e, const Tiling& t, const Occupancy& occupancy,
                            double prefetched) const {
  if (!t.by_warpgroups) e.add(Cost::tile_setup);
  e.add(Cost::fetched_instruction,
        step_instructions(t) + move_instructions(t) +
            std::min(end_instructions(t), instructions::longest_epilogue));
  if (p_.columns.packed) {
    const double weights =
        real(p_.batch.size()) * real(p_.columns.outer.size() * t.matrices) * real(p_.k.size());
    e.add(either(t, Cost::weight_byte, Cost::wgmma_weight_byte),
          weights * p_.weight_bytes() * (1 - prefetched));
  }
  if (occupancy.starts_late) e.add(either(t, Cost::late_start, Cost::wgmma_late_start));
}

/// What keeps a block's compute unit busy.
void ProductCost::add_work(Estimate& e, const Tiling& t, double prefetched) const {
  const double steps = real(t.steps(p_));
  const double warps = real(t.threads(p_)) / warp_threads;
  const double area = real(t.m()) * t.n();
  const double line_bytes = steps * t.depth * bytes(p_.dtype);
  const double used = real(p_.used_depth(t.depth) * p_.taps) / t.depth;
  const double lines = (real(std::min<int64_t>(t.m(), p_.rows.outer.size())) * used / p_.taps) +
                       (real(std::min<int64_t>(t.n(), p_.columns.outer.size() * t.matrices)) *
                        (1 - prefetched) * p_.weight_bytes() / bytes(p_.dtype));
  const double reread =
      t.by_warpgroups ? t.m() + (area / 64)
                      : real(t.units_m) * t.units_n * (t.unit_m + t.unit_n) * (p_.mma ? 1 : 0.5);
  e.add(either(t, Cost::operand_byte, Cost::wgmma_operand_byte), lines * line_bytes);
  if (p_.mma && t.ahead == 1)
    e.add(either(t, Cost::serial_byte, Cost::wgmma_serial_byte),
          lines * line_bytes * (steps - 1) / steps);
  e.add(Cost::shared_byte, (((reread + (real(t.m()) / p_.taps)) * used) + t.n()) * line_bytes);
  if (p_.mma) {
    e.add(Cost::mma_byte, area * line_bytes * used);
  } else {
    e.add(Cost::fma, area * steps * t.depth);
  }
  e.add(Cost::instruction, warps * steps * step_instructions(t));

  const double sum_bytes = area * 4;
  e.add(either(t, Cost::epilogue_instruction, Cost::wgmma_epilogue_instruction),
        warps * end_instructions(t));
  if (t.ends_in_registers) {
    e.add(Cost::held_result, area);
  } else {
    e.add(Cost::sum_byte, 2 * t.units_k * sum_bytes);
    e.add(either(t, Cost::result_byte, Cost::wgmma_result_byte), sum_bytes);
  }
  if (t.splits > 1) e.add(Cost::partial_sum_byte, (1 + t.splits) * sum_bytes);
}

/// What a block would wait for with the device to itself.
void ProductCost::add_latency(Estimate& e, const Tiling& t) const {
  const double steps = real(t.steps(p_));
  const int ahead = p_.rows.copied && p_.columns.copied ? t.ahead : 1;
  const double batches = stored_vectors(t) / real(t.batch_of_stores);
  e.add(Cost::first_load);
  e.add(either(t, Cost::load, Cost::wgmma_load), (steps - ahead) / ahead);
  e.add(t.by_warpgroups && !t.runs_on ? Cost::wgmma_barrier : Cost::barrier, steps);
  e.add(either(t, Cost::dependent_instruction, Cost::wgmma_dependent_instruction),
        (steps * step_instructions(t)) + end_instructions(t));
  if (t.splits > 1) e.add(Cost::split_k);
  if (batches > 1) e.add(Cost::epilogue_load, batches);
}

int64_t ProductCost::pieces(const Tiling& t, const Product::Side& side, int outer) const {
  const int64_t elements =
      side.packed ? int64_t{outer} * t.depth : (outer + p_.taps - 1) * p_.used_depth(t.depth);
  return ceil_div(elements, int64_t{side.lanes} * t.threads(p_));
}

int64_t ProductCost::registers(const Tiling& t) const {
  const auto held = [&](const Product::Side& side, int outer) {
    const int64_t guards =
        t.by_warpgroups && p_.taps == 1 ? std::ssize(side.operand.access.guards) : 0;
    return pieces(t, side, outer) * (side.copied ? 2 + (2 * guards) : 3 + side.lanes);
  };
  const int sums = t.sum_registers(p_);
  const int64_t columns = p_.format ? 16 + (pieces(t, p_.columns, t.n()) * (p_.format->bits + 8))
                          : t.by_warpgroups ? 0
                                            : held(p_.columns, t.n());
  if (t.by_warpgroups) return 40 + sums + held(p_.rows, t.m()) + columns;
  const int operands = p_.mma ? (t.unit_m + t.unit_n) / 2 : 4 * (t.unit_m + t.unit_n);
  return 32 + sums + operands + held(p_.rows, t.m()) + columns;
}

double ProductCost::move_instructions(const Tiling& t) const {
  const auto moves = [&](const Product::Side& side, int outer) {
    const double address = side.packed ? 2 : 5 + (2 * real(std::ssize(side.operand.access.guards)));
    return real(pieces(t, side, outer)) *
           (address + (side.copied ? 1 : instructions::gathered_element * side.lanes));
  };
  if (p_.format) {
    return moves(p_.rows, t.m()) + (real(pieces(t, p_.columns, t.n()) * p_.columns.lanes) *
                                    instructions::dequantized_element);
  }
  return moves(p_.rows, t.m()) +
         (t.by_warpgroups ? instructions::bulk_copy : moves(p_.columns, t.n()));
}

double ProductCost::step_instructions(const Tiling& t) const {
  if (t.by_warpgroups)
    return instructions::step + move_instructions(t) +
           (t.depth * instructions::wgmma / p_.unit_depth());
  const int each = p_.mma ? (t.unit_m * t.unit_n / 64) + ((t.unit_m + t.unit_n) / 8)
                          : (4 * t.unit_m * t.unit_n) + (2 * (t.unit_m + t.unit_n));
  return instructions::step + move_instructions(t) +
         (real(each) * t.depth / (p_.unit_depth() * t.units_k));
}

double ProductCost::stored_vectors(const Tiling& t) const {
  return std::max(1.0, real(t.m()) * t.result_columns() / t.threads(p_)) / t.store_lanes(p_);
}

double ProductCost::end_instructions(const Tiling& t) const {
  const int each_sum = operations_ + (t.ends_in_registers ? 0 : 2 * t.units_k);
  return instructions::epilogue +
         (stored_vectors(t) * (instructions::stored_vector + (t.store_lanes(p_) * each_sum)));
}

}  // namespace ingot::gpu
