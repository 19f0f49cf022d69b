#include "passes/schedule/gpu/product_cost.h"

#include <algorithm>
#include <cmath>

#include "passes/schedule/gpu/machine.h"
#include "passes/schedule/gpu/warp.h"
#include "passes/schedule/writer/reduction.h"
#include "passes/schedule/writer/work.h"

namespace ingot::gpu {
namespace {

/// Latencies are in cycles, and rates are for one compute unit in one cycle.
struct Fit {
  double launch = 1700;
  double first_load = 100;
  double later_load = 580;
  double epilogue_load = 200;
  double barrier = 25;
  double split = 2350;  // a store, an atomic and a load, one after another
  double operand_bytes = 30;
  double result_bytes = 24;
  double shared_bytes = 125;
  double cold_bytes = 3500;        // of weights, for the whole device
  double device_bytes = INFINITY;  // of all tensors, likewise
  double mma_bytes = 5000;         // products, times the size of an operand
  double instructions = 4;
  double dependent_instruction = 1.45;
  double idle_instruction = 1;  // of an epilogue that has a compute unit to itself
};

constexpr Fit warp_fit;
constexpr Fit warpgroup_fit{.launch = 750,
                            .first_load = 420,
                            .later_load = 350,
                            .epilogue_load = 116,
                            .barrier = 170,
                            .split = 2800,
                            .operand_bytes = 228,
                            .result_bytes = 176,
                            .shared_bytes = 119,
                            .cold_bytes = 12400,
                            .device_bytes = 2280,
                            .mma_bytes = 7200,
                            .instructions = 7.9,
                            .dependent_instruction = 0.91,
                            .idle_instruction = 2.5};

const Fit& fit_for(const Tiling& t) { return t.by_warpgroups ? warpgroup_fit : warp_fit; }

namespace fit {
constexpr double late_start = 2200;  // for a block too large to start beside another kernel's
constexpr double part_bytes = 22;
constexpr double fma_products = 235;
constexpr double first_fetch = 0.7;  // of an instruction
// Counts of instructions.
constexpr double gathered_element = 15;
constexpr double bulk_copy = 10;
constexpr double warpgroup_slice = 6;
constexpr double epilogue = 53;
constexpr double stored_vector = 14;
}  // namespace fit

}  // namespace

ProductCost::ProductCost(const Problem& problem, const Product& product)
    : gpu_(problem.target.gpu),
      p_(product),
      operations_(fused_operations(problem)),
      traffic_(real(describe_work(problem).bytes_moved)) {}

double ProductCost::cycles(const Tiling& t) const {
  const Fit& f = fit_for(t);
  const Occupancy occupancy(gpu_, element_count(t.blocks(p_)), t.threads(p_), registers(t),
                            t.shared_bytes(p_));
  // The share of the weights that arrives while earlier kernels still run.
  const double early = p_.columns.packed && gpu_.dependent_launch
                           ? (p_.columns.copied ? t.ahead : 1) / real(t.steps(p_)) / occupancy.waves
                           : 0;
  const double weights = real(p_.batch.size()) * real(p_.columns.outer.size()) * real(p_.k.size());
  const double code =
      step_instructions(t) + move_instructions(t) + std::min(end_instructions(t), 1500.0);
  const double cold =
      (code * fit::first_fetch) +
      (p_.columns.packed ? weights * bytes(p_.dtype) * (1 - early) / f.cold_bytes : 0) +
      (occupancy.starts_late ? late_start(t) : 0);
  // With one block to a unit, nothing else runs during its epilogue.
  const double idle =
      occupancy.waves == occupancy.blocks ? (occupancy.waves - 1) * end_instructions(t) : 0;
  return f.launch + cold + (idle * f.idle_instruction) +
         overlap({occupancy.blocks * work(t, early), occupancy.waves * latency(t),
                  traffic_ / f.device_bytes});
}

/// Timed within whole networks, `wgmma` gains more from a large ring than it loses by a late
/// start, except in convolutions with padding.
double ProductCost::late_start(const Tiling& t) const {
  return t.by_warpgroups && p_.rows.operand.access.guards.empty() ? 0 : fit::late_start;
}

/// The cycles for which a block keeps its compute unit busy.
double ProductCost::work(const Tiling& t, double early) const {
  const Fit& f = fit_for(t);
  const double warps = real(t.threads(p_)) / warp_threads;
  const double area = real(t.m()) * t.n();
  const double line = real(t.depth) * bytes(p_.dtype);
  const double lines = real(std::min<int64_t>(t.m(), p_.rows.outer.size())) +
                       (real(std::min<int64_t>(t.n(), p_.columns.outer.size())) * (1 - early));
  const double reread =
      t.by_warpgroups ? t.m() + (area / 64)
                      : real(t.units_m) * t.units_n * (t.unit_m + t.unit_n) * (p_.mma ? 1 : 0.5);
  const double step =
      overlap({lines * line / f.operand_bytes, (reread + t.m() + t.n()) * line / f.shared_bytes,
               area * (p_.mma ? line / f.mma_bytes : t.depth / fit::fma_products),
               warps * step_instructions(t) / f.instructions});
  const double each_sum = (t.units_k * 8 / f.shared_bytes) + (4 / f.result_bytes) +
                          (t.splits > 1 ? (1 + t.splits) * 4 / fit::part_bytes : 0);
  return (real(t.steps(p_)) * step) + (warps * end_instructions(t) / f.instructions) +
         (area * each_sum);
}

/// The cycles that a block would take with the device to itself.
double ProductCost::latency(const Tiling& t) const {
  const Fit& f = fit_for(t);
  const double steps = real(t.steps(p_));
  const int ahead = p_.rows.copied && p_.columns.copied ? t.ahead : 1;
  const double batches = stored_vectors(t) / Tiling::batch_of_stores;
  const double instructions = (steps * step_instructions(t)) + end_instructions(t);
  return f.first_load + ((steps - ahead) / ahead * f.later_load) + (steps * f.barrier) +
         (instructions * f.dependent_instruction) + (t.splits > 1 ? f.split : 0) +
         (batches > 1 ? batches * f.epilogue_load : 0);
}

int64_t ProductCost::pieces(const Tiling& t, const Product::Side& side, int outer) const {
  return ceil_div(int64_t{outer} * t.depth, int64_t{side.lanes} * t.threads(p_));
}

int64_t ProductCost::registers(const Tiling& t) const {
  const auto held = [&](const Product::Side& side, int outer) {
    return pieces(t, side, outer) * (side.copied ? 2 : 3 + side.lanes);
  };
  const int sums = t.sum_registers(p_);
  if (t.by_warpgroups) return 40 + sums + held(p_.rows, t.m());
  const int operands = p_.mma ? (t.unit_m + t.unit_n) / 2 : 4 * (t.unit_m + t.unit_n);
  return 32 + sums + operands + held(p_.rows, t.m()) + held(p_.columns, t.n());
}

double ProductCost::move_instructions(const Tiling& t) const {
  const auto moves = [&](const Product::Side& side, int outer) {
    const double address = side.packed ? 2 : 5 + (2 * real(std::ssize(side.operand.access.guards)));
    return real(pieces(t, side, outer)) *
           (address + (side.copied ? 1 : fit::gathered_element * side.lanes));
  };
  return moves(p_.rows, t.m()) + (t.by_warpgroups ? fit::bulk_copy : moves(p_.columns, t.n()));
}

double ProductCost::step_instructions(const Tiling& t) const {
  if (t.by_warpgroups) return 20 + move_instructions(t) + (t.depth * fit::warpgroup_slice / 16);
  const int each = p_.mma ? (t.unit_m * t.unit_n / 64) + ((t.unit_m + t.unit_n) / 8)
                          : (4 * t.unit_m * t.unit_n) + (2 * (t.unit_m + t.unit_n));
  return 20 + move_instructions(t) + (real(each) * t.depth / (p_.unit_depth() * t.units_k));
}

double ProductCost::stored_vectors(const Tiling& t) const {
  return std::max(1.0, real(t.m()) * t.n() / t.threads(p_)) / t.store_lanes(p_);
}

double ProductCost::end_instructions(const Tiling& t) const {
  const int each_sum = operations_ + (2 * t.units_k);
  return fit::epilogue +
         (stored_vectors(t) * (fit::stored_vector + (t.store_lanes(p_) * each_sum)));
}

}  // namespace ingot::gpu
