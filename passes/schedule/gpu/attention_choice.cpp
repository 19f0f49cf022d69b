// Lists the tilings of attention that fit the target, and estimates the time of each.
#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "ir/error.h"
#include "passes/schedule/gpu/attention.h"
#include "passes/schedule/gpu/launch_dims.h"
#include "passes/schedule/gpu/machine.h"
#include "passes/schedule/gpu/warp.h"

namespace ingot::gpu {
namespace {

/// Latencies are in cycles, and rates are for one compute unit in one cycle.
namespace fit {
constexpr double launch = 2000;
constexpr double later_load = 580;
constexpr double step = 250;  // a barrier, two products and the shuffles between them
constexpr double split = 2350;
constexpr double late_start = 2200;
constexpr double operand_bytes = 30;
constexpr double instructions = 3;
constexpr double dependent_instruction = 1.45;
constexpr double first_fetch = 0.7;  // of an instruction
// Counts of instructions.
constexpr double copied_vector = 6;
constexpr double gathered_element = 4;
constexpr double logit = 9;
constexpr double stored_vector = 30;
}  // namespace fit

class Chooser {
 public:
  Chooser(const Problem& problem, const Attention& attention)
      : gpu_(problem.target.gpu), a_(attention), p_(attention.values) {}

  std::vector<Tiling> tilings() const {
    std::vector<Tiling> result;
    const int columns = static_cast<int>(round_up(p_.columns.outer.size(), 16));
    for (const int units_m : {1, 2, 4, 8}) {
      for (int units_k = 1; units_m * units_k <= 8; units_k *= 2) {
        for (const int own_keys : {16, 32, 64}) {
          const Tiling t{16, columns, units_m, 1, units_k, own_keys * units_k};
          const bool is_least = units_m == 1 && t.depth == 16;
          const bool fits = (units_m == 1 || t.m() < 2 * p_.rows.outer.size()) &&
                            (t.depth == 16 || t.depth < 2 * p_.k.size()) &&
                            t.threads(p_) <= max_threads(gpu_.limits);
          if (is_least || fits) add_pipelines(t, is_least, result);
        }
      }
    }
    return result;
  }

  /// A cache of keys fills from nothing, so it is judged when full, at a third and at a ninth.
  double cycles(const Tiling& t) const {
    const int64_t keys = p_.k.size();
    if (p_.k.used().is_constant()) return cycles(t, keys);
    return (cycles(t, keys) + cycles(t, ceil_div(keys, 3)) + cycles(t, ceil_div(keys, 9))) / 3;
  }

 private:
  double cycles(Tiling t, int64_t keys) const {
    const int64_t most_steps = t.steps(p_);
    const int64_t shared_bytes = a_.shared_bytes(t);
    const int64_t held = registers(t);
    t.splits = static_cast<int>(ceil_div(keys, most_steps * t.depth));
    const Occupancy occupancy(gpu_, element_count(t.blocks(p_)), t.threads(p_), held, shared_bytes);
    const double steps = real(std::min(most_steps, ceil_div(keys, t.depth)));
    const double instructions = (steps * step_instructions(t)) + end_instructions(t);
    const double moved =
        std::min(steps * t.depth, real(keys)) * (line_bytes(a_.keys) + line_bytes(p_));
    const double work = overlap({moved / fit::operand_bytes, real(t.threads(p_)) / warp_threads *
                                                                 instructions / fit::instructions});
    const int ahead = a_.keys.columns.copied && p_.columns.copied ? t.ahead : 1;
    const double latency = (std::max(0.0, steps - ahead) / ahead * fit::later_load) +
                           (steps * fit::step) + (instructions * fit::dependent_instruction) +
                           split_cycles(t);
    const double code = (step_instructions(t) * (steps > t.ahead ? 2 : 1)) + end_instructions(t);
    return fit::launch + (code * fit::first_fetch) + (occupancy.starts_late ? fit::late_start : 0) +
           overlap({occupancy.blocks * work, occupancy.waves * latency});
  }

  static double line_bytes(const Product& product) {
    return real(product.columns.outer.size() * bytes(product.columns.stored));
  }

  static double split_cycles(const Tiling& t) { return t.splits > 1 ? fit::split : 0; }

  /// The elements of keys and of values that each thread moves in a step, weighed by `cost`.
  template <class Cost>
  double moves(const Tiling& t, Cost cost) const {
    const double share = real(t.depth) / t.threads(p_);
    return share * ((a_.features() * cost(a_.keys.columns)) + (t.n() * cost(p_.columns)));
  }

  int64_t registers(const Tiling& t) const {
    const double held = moves(t, [](const Product::Side& side) {
      return side.copied ? 2.0 / side.lanes : bytes(side.stored) / 4.0;
    });
    return 28 + t.sum_registers(p_) + (t.depth / t.units_k) + static_cast<int64_t>(held);
  }

  double step_instructions(const Tiling& t) const {
    const double own_keys = real(t.depth) / t.units_k;
    const double products = own_keys * (a_.features() + t.n()) / 256;
    const double moving = moves(t, [](const Product::Side& side) {
      return (fit::copied_vector / side.lanes) + (side.copied ? 0 : fit::gathered_element);
    });
    return 50 + moving + (products * 4) + (own_keys / 2 * fit::logit) + (t.n() / 2.0);
  }

  double end_instructions(const Tiling& t) const {
    const double vectors = std::max(1.0, real(t.m()) * t.n() / t.threads(p_) / t.store_lanes(p_));
    const int parts = t.units_k + (t.splits > 1 ? t.splits : 0);
    return 80 + (vectors * (fit::stored_vector + (parts * (t.store_lanes(p_) + 8))));
  }

  void add_pipelines(Tiling t, bool is_least, std::vector<Tiling>& result) const {
    // Without shuffles, rows are joined through shared memory.
    const int64_t room = gpu_.shared_bytes - 256 - a_.scratch_bytes(gpu_, t) -
                         (gpu_.shuffles ? 0 : 8 * t.threads(p_));
    for (const int splits : {1, 2, 4, 8, 16, 32}) {
      t.splits = splits;
      if ((splits > 1 && !t.may_split(p_, gpu_)) || (!is_least && registers(t) > 244)) continue;
      for (const int ahead : {1, 2, 4}) {
        t.ahead = static_cast<int>(std::min<int64_t>(ahead, t.steps(p_)));
        if (a_.shared_bytes(t) <= room) result.push_back(t);
        if (t.ahead == t.steps(p_) || !(a_.keys.columns.copied || p_.columns.copied)) break;
      }
    }
  }

  const GpuTraits& gpu_;
  const Attention& a_;
  const Product& p_;
};

}  // namespace

Candidates attention_candidates(const Problem& problem) {
  const auto attention = std::make_shared<const Attention>(problem);
  const Chooser chooser(problem, *attention);
  Candidates result;
  for (const Tiling& t : chooser.tilings()) {
    result.push_back(
        {fmt::format("attention_{}x{}_by_{}x{}_ahead{}_split{}", t.m(), t.depth, t.units_m,
                     t.units_k, t.ahead, t.splits),
         chooser.cycles(t) / machine::cycles_per_nanosecond,
         [attention, t](KernelWriter& writer) { write_attention(writer, *attention, t); }});
  }
  expect(!result.empty(), "attention is recognised only where its least tile fits");
  return result;
}

}  // namespace ingot::gpu
