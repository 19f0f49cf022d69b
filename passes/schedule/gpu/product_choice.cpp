// Lists the tilings of a product that fit the target, and estimates the time of each.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <memory>

#include "passes/schedule/choose.h"
#include "passes/schedule/gpu/launch_dims.h"
#include "passes/schedule/gpu/machine.h"
#include "passes/schedule/gpu/product.h"
#include "passes/schedule/gpu/warp.h"
#include "passes/schedule/reduction.h"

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

/// The products for each element of the rows, if they are computed in place.
double inner_taps(const Problem& problem) {
  const std::optional<Element>& inner = problem.group.inner;
  return inner ? real(element_count(reduced_extents(problem.graph[inner->node]))) : 0;
}

class Chooser {
 public:
  Chooser(const Problem& problem, const Product& product)
      : gpu_(problem.target.gpu),
        p_(product),
        operations_(fused_operations(problem)),
        traffic_(real(describe_work(problem).bytes_moved)),
        taps_(inner_taps(problem)),
        unit_depth_(product.mma ? 2 * chunk_bytes / bytes(product.dtype) : 4) {}

  std::vector<Tiling> tilings() const {
    std::vector<Tiling> result;
    for (Tiling tiling : shapes()) {
      for (const int line_bytes : {32, 64, 128, 256, 512}) {
        tiling.depth = line_bytes / bytes(p_.dtype);
        const int least = std::max(unit_depth_ * tiling.units_k,
                                   (tiling.by_warpgroups ? 128 : 32) / bytes(p_.dtype));
        if (tiling.depth < least || (tiling.depth > least && tiling.depth >= 2 * p_.k.size())) {
          continue;
        }
        add_pipelines(tiling, result);
      }
    }
    return result;
  }

  double cycles(const Tiling& t) const {
    const Fit& f = fit_for(t);
    const Occupancy occupancy(gpu_, element_count(t.blocks(p_)), t.threads(p_), registers(t),
                              t.shared_bytes(p_));
    // The share of the weights that arrives while earlier kernels still run.
    const double early =
        p_.columns.packed && gpu_.dependent_launch
            ? (p_.columns.copied ? t.ahead : 1) / real(t.steps(p_)) / occupancy.waves
            : 0;
    const double weights =
        real(p_.batch.size()) * real(p_.columns.outer.size()) * real(p_.k.size());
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

 private:
  /// Timed within whole networks, `wgmma` gains more from a large ring than it loses by a late
  /// start, except in convolutions with padding.
  double late_start(const Tiling& t) const {
    return t.by_warpgroups && p_.rows.operand.access.guards.empty() ? 0 : fit::late_start;
  }

  /// The cycles for which a block keeps its compute unit busy.
  double work(const Tiling& t, double early) const {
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
  double latency(const Tiling& t) const {
    const Fit& f = fit_for(t);
    const double steps = real(t.steps(p_));
    const int ahead = p_.rows.copied && p_.columns.copied ? t.ahead : 1;
    const double batches = stored_vectors(t) / Tiling::batch_of_stores;
    const double instructions = (steps * step_instructions(t)) + end_instructions(t);
    return f.first_load + ((steps - ahead) / ahead * f.later_load) + (steps * f.barrier) +
           (instructions * f.dependent_instruction) + (t.splits > 1 ? f.split : 0) +
           (batches > 1 ? batches * f.epilogue_load : 0);
  }

  /// The vectors of a side that each thread moves in a step.
  int64_t pieces(const Tiling& t, const Product::Side& side, int outer) const {
    return ceil_div(int64_t{outer} * t.depth, int64_t{side.lanes} * t.threads(p_));
  }

  int64_t registers(const Tiling& t) const {
    const auto held = [&](const Product::Side& side, int outer) {
      return pieces(t, side, outer) * (side.copied ? 2 : 3 + side.lanes);
    };
    const int sums = t.unit_m * t.unit_n / (p_.mma ? warp_threads : 1);
    if (t.by_warpgroups) return 40 + sums + held(p_.rows, t.m());
    const int operands = p_.mma ? (t.unit_m + t.unit_n) / 2 : 4 * (t.unit_m + t.unit_n);
    return 32 + sums + operands + held(p_.rows, t.m()) + held(p_.columns, t.n());
  }

  double move_instructions(const Tiling& t) const {
    const auto moves = [&](const Product::Side& side, int outer) {
      const double address =
          side.packed ? 2 : 5 + (2 * real(std::ssize(side.operand.access.guards)));
      return real(pieces(t, side, outer)) *
             (address +
              (side.copied ? 1
                           : (fit::gathered_element + (side.packed ? 0 : 3 * taps_)) * side.lanes));
    };
    return moves(p_.rows, t.m()) + (t.by_warpgroups ? fit::bulk_copy : moves(p_.columns, t.n()));
  }

  double step_instructions(const Tiling& t) const {
    if (t.by_warpgroups) return 20 + move_instructions(t) + (t.depth * fit::warpgroup_slice / 16);
    const int each = p_.mma ? (t.unit_m * t.unit_n / 64) + ((t.unit_m + t.unit_n) / 8)
                            : (4 * t.unit_m * t.unit_n) + (2 * (t.unit_m + t.unit_n));
    return 20 + move_instructions(t) + (real(each) * t.depth / (unit_depth_ * t.units_k));
  }

  double stored_vectors(const Tiling& t) const {
    return std::max(1.0, real(t.m()) * t.n() / t.threads(p_)) / t.store_lanes(p_);
  }

  double end_instructions(const Tiling& t) const {
    const int each_sum = operations_ + (2 * t.units_k);
    return fit::epilogue +
           (stored_vectors(t) * (fit::stored_vector + (t.store_lanes(p_) * each_sum)));
  }

  /// Every division of a block among units, but those with a half of the tile outside the result.
  std::vector<Tiling> shapes() const {
    const std::vector<int> sizes = p_.mma ? std::vector{16, 32, 64} : std::vector{2, 4, 8};
    const std::vector<int> counts = p_.mma ? std::vector{1, 2, 4, 8} : std::vector{4, 8, 16, 32};
    const auto divisions = [&](int64_t extent) {
      std::vector<std::pair<int, int>> result;
      for (const int size : sizes) {
        for (const int count : counts) {
          if (size * count < 2 * extent || result.empty()) result.emplace_back(size, count);
        }
      }
      return result;
    };
    std::vector<Tiling> result;
    for (const auto& [unit_m, units_m] : divisions(p_.rows.outer.size())) {
      for (const auto& [unit_n, units_n] : divisions(p_.columns.outer.size())) {
        for (const int units_k : {1, 2, 4, 8}) {
          const Tiling t{unit_m, unit_n, units_m, units_n, units_k};
          const int threads = t.threads(p_);
          const bool is_small = unit_m == sizes[0] && unit_n == sizes[0];
          if (threads >= (is_small ? 32 : 128) &&
              threads <= std::min<int64_t>(256, max_threads(gpu_.limits))) {
            result.push_back(t);
          }
        }
      }
    }
    add_warpgroup_shapes(result);
    return result;
  }

  void add_warpgroup_shapes(std::vector<Tiling>& result) const {
    const bool suits = gpu_.warpgroups && p_.mma && bytes(p_.dtype) == 2 && p_.columns.packed &&
                       p_.rows.copied && p_.rows.k_major && p_.k.used().is_constant();
    if (!suits) return;
    for (const int columns : {32, 64, 96, 128, 192, 256}) {
      for (const int groups : {1, 2, 3, 4}) {
        Tiling t{16, columns, 4 * groups, 1, 1};
        t.by_warpgroups = true;
        const int threads = t.threads(p_);
        // Signals are made once, so a block must not take several tiles in turn.
        const bool fits = threads <= max_threads(gpu_.limits) &&
                          element_count(t.blocks(p_)) <= grid_limits(gpu_.limits, threads)[0] &&
                          threads * (64 + columns / 2) <= machine::registers;
        if (fits && t.m() < 2 * p_.rows.outer.size() && t.n() < 2 * p_.columns.outer.size())
          result.push_back(t);
      }
    }
  }

  /// A depthwise filter in the rows pays only if each thread has four neighbouring positions, and a
  /// step takes whole lines of the cache.
  bool shares_windows(const Tiling& t) const {
    const auto line = static_cast<int64_t>(std::bit_ceil<uint64_t>(p_.k.size()));
    return pieces(t, p_.rows, t.m()) == 4 && t.units_k == 1 && t.units_n == 1 &&
           t.depth == std::clamp<int64_t>(line, 16, 64);
  }

  void add_pipelines(Tiling t, std::vector<Tiling>& result) const {
    if (registers(t) > 244 || (taps_ > 0 && !shares_windows(t))) return;
    const int64_t room = gpu_.shared_bytes - 512 -
                         (p_.mma ? mma_scratch_bytes(gpu_, t.threads(p_), t.unit_m, t.unit_n) : 0);
    for (const int splits : {1, 2, 3, 4, 6, 8, 12, 16}) {
      t.splits = splits;
      const int64_t steps = t.steps(p_);
      // A bulk copy has no guard, so every step of every split must exist.
      const bool is_even = !t.by_warpgroups || ceil_div(p_.k.size(), t.depth) % splits == 0;
      if (splits > 1 && !(is_even && t.may_split(p_, gpu_))) continue;
      for (const int ahead : {1, 2, 3, 5, 9}) {
        t.ahead = static_cast<int>(
            steps <= ahead + 1 && ahead > 1 ? steps : std::min<int64_t>(ahead, steps));
        if (t.shared_bytes(p_) <= room) result.push_back(t);
        // Starting more steps than that delays the first one.
        if (t.by_warpgroups && ahead == 5) break;
        if (t.ahead == steps || !(p_.rows.copied || p_.columns.copied)) break;
      }
    }
  }

  const GpuTraits& gpu_;
  const Product& p_;
  int operations_;
  double traffic_;  // in bytes
  double taps_;
  int unit_depth_;  // the k that a unit takes at once
};

}  // namespace

Candidates product_candidates(const Problem& problem) {
  std::optional<Product> analysed = Product::of(problem);
  if (!analysed) return {};
  const auto product = std::make_shared<const Product>(std::move(*analysed));
  const Chooser chooser(problem, *product);
  Candidates result;
  for (const Tiling& t : chooser.tilings()) {
    const char* plain = product->mma ? "mma" : "fma";
    result.push_back(
        {fmt::format("{}_{}x{}x{}_by_{}x{}x{}_ahead{}_split{}", t.by_warpgroups ? "wgmma" : plain,
                     t.m(), t.n(), t.depth, t.units_m, t.units_n, t.units_k, t.ahead, t.splits),
         chooser.cycles(t) / machine::cycles_per_nanosecond,
         [product, t](KernelWriter& writer) { write_product(writer, *product, t); }});
  }
  return result;
}

}  // namespace ingot::gpu
