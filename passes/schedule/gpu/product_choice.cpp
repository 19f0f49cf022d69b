// Lists the tilings of a product that fit the target, and estimates the time of each.
#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "passes/schedule/gpu/launch_dims.h"
#include "passes/schedule/gpu/machine.h"
#include "passes/schedule/gpu/product.h"
#include "passes/schedule/gpu/warp.h"

namespace ingot::gpu {
namespace {

class Chooser {
 public:
  Chooser(const Problem& problem, const Product& product)
      : gpu_(problem.target.gpu),
        p_(product),
        operations_(fused_operations(problem)),
        unit_depth_(product.mma ? 2 * chunk_bytes / bytes(product.dtype) : 4) {}

  std::vector<Tiling> tilings() const {
    std::vector<Tiling> result;
    for (Tiling tiling : shapes()) {
      for (const int line_bytes : {32, 64, 128, 256, 512}) {
        tiling.depth = line_bytes / bytes(p_.dtype);
        const int least = std::max(unit_depth_ * tiling.units_k, 32 / bytes(p_.dtype));
        if (tiling.depth < least || (tiling.depth > least && tiling.depth >= 2 * p_.k.size())) {
          continue;
        }
        add_pipelines(tiling, result);
      }
    }
    return result;
  }

  double cycles(const Tiling& t) const {
    const double steps = real(t.steps(p_));
    const double warps = real(t.threads(p_)) / warp_threads;
    const double area = real(t.m()) * t.n();
    const double element = bytes(p_.dtype);
    const Occupancy occupancy(gpu_, tiles(t) * t.splits, t.threads(p_), registers(t),
                              t.shared_bytes(p_));

    // What a block asks of each unit in one step.
    const double rows = std::min(real(t.m()), real(p_.rows.outer.size()));
    const double global = (rows + t.n()) * t.depth * element / machine::global_bytes;
    const double reread = real(t.units_m) * t.units_n * (t.unit_m + t.unit_n) * (p_.mma ? 1 : 0.5);
    const double shared = (reread + t.m() + t.n()) * t.depth * element / machine::shared_bytes;
    const double arithmetic = area * t.depth * (p_.mma ? element / 2400 : 1.0 / 128);
    const double moves =
        move_instructions(t, p_.rows, t.m()) + move_instructions(t, p_.columns, t.n());
    const double step_instructions = 20 + moves + multiply_instructions(t);
    const double outputs = std::max(1.0, area / t.threads(p_));
    const double end_instructions =
        120 + (outputs * (operations_ + (2 * t.units_k))) + (outputs / t.store_lanes(p_) * 20);

    const double busy =
        (steps * overlap(global, std::max({shared, arithmetic,
                                           warps * step_instructions / machine::issue}))) +
        (warps * end_instructions / machine::issue) +
        (area * t.units_k * 8 / machine::shared_bytes) +
        (area * (t.splits > 1 ? 4 + 4 * t.splits : 3) / machine::global_bytes);
    const int ahead = p_.rows.copied && p_.columns.copied ? t.ahead : 1;
    const double step_latency =
        (2 * machine::barrier) + (step_instructions * machine::dependent_issue);
    const double latency =
        machine::memory_latency + step_latency +
        ((steps - 1) *
         std::max(step_latency, ahead < steps ? machine::memory_latency / ahead : 0)) +
        (end_instructions * machine::dependent_issue) + (t.splits > 1 ? machine::split_latency : 0);
    const double cold =
        (step_instructions + moves + std::min(end_instructions, 1500.0)) * machine::fetch;
    return machine::launch + cold + overlap(occupancy.blocks * busy, occupancy.waves * latency);
  }

 private:
  static double real(int64_t value) { return static_cast<double>(value); }

  int64_t tiles(const Tiling& t) const {
    return p_.batch.size() * ceil_div(p_.rows.outer.size(), t.m()) *
           ceil_div(p_.columns.outer.size(), t.n());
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
    const int operands = p_.mma ? (t.unit_m + t.unit_n) / 2 : 4 * (t.unit_m + t.unit_n);
    return 32 + sums + operands + held(p_.rows, t.m()) + held(p_.columns, t.n());
  }

  double move_instructions(const Tiling& t, const Product::Side& side, int outer) const {
    const int guards = static_cast<int>(side.operand.access.guards.size());
    const int address = side.packed ? 1 : 5 + (2 * guards);
    return real(pieces(t, side, outer)) * (address + (side.copied ? 1 : 4 * side.lanes));
  }

  double multiply_instructions(const Tiling& t) const {
    const int each = p_.mma ? (t.unit_m * t.unit_n / 64) + ((t.unit_m + t.unit_n) / 8)
                            : (4 * t.unit_m * t.unit_n) + (2 * (t.unit_m + t.unit_n));
    return real(each) * t.depth / (unit_depth_ * t.units_k);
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
    return result;
  }

  void add_pipelines(Tiling t, std::vector<Tiling>& result) const {
    if (registers(t) > 244) return;
    const int64_t room = gpu_.shared_bytes - 256 -
                         (p_.mma ? mma_scratch_bytes(gpu_, t.threads(p_), t.unit_m, t.unit_n) : 0);
    const int64_t all_steps = ceil_div(p_.k.size(), t.depth);
    for (const int splits : {1, 2, 3, 4, 6, 8, 12, 16}) {
      t.splits = splits;
      const int64_t steps = t.steps(p_);
      const bool helps = gpu_.blocks_cooperate && (splits - 1) * steps < all_steps &&
                         tiles(t) * splits <= int64_t{2} * gpu_.compute_units;
      if (splits > 1 && !helps) continue;
      for (const int ahead : {1, 2, 3, 5, 9}) {
        t.ahead = static_cast<int>(
            steps <= ahead + 1 && ahead > 1 ? steps : std::min<int64_t>(ahead, steps));
        if (t.shared_bytes(p_) <= room) result.push_back(t);
        if (t.ahead == steps || !(p_.rows.copied || p_.columns.copied)) break;
      }
    }
  }

  const GpuTraits& gpu_;
  const Product& p_;
  int operations_;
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
    result.push_back(
        {fmt::format("{}_{}x{}x{}_by_{}x{}x{}_ahead{}_split{}", product->mma ? "mma" : "fma", t.m(),
                     t.n(), t.depth, t.units_m, t.units_n, t.units_k, t.ahead, t.splits),
         chooser.cycles(t) / machine::cycles_per_nanosecond,
         [product, t](KernelWriter& writer) { write_product(writer, *product, t); }});
  }
  return result;
}

}  // namespace ingot::gpu
