// The kernel of attention. Keys and values flow through shared memory. For each step a warp
// multiplies its queries by its keys, turns those scores into powers, and multiplies them by the
// values: `mma` leaves its sums in the very threads that need them as its next left operand.
#include <algorithm>
#include <cmath>

#include "passes/graph/rewrite.h"
#include "passes/schedule/gpu/attention.h"
#include "passes/schedule/gpu/exchange.h"
#include "passes/schedule/gpu/multiplier.h"
#include "passes/schedule/gpu/operand.h"
#include "passes/schedule/gpu/results.h"
#include "passes/schedule/gpu/warp.h"
#include "passes/schedule/writer/attention.h"

namespace ingot::gpu {
namespace {

/// The rows, columns and depth of a fragment.
constexpr int fragment = 16;

/// A thread has two rows, 8 apart, and of every 8 columns two neighbours. So pair i of its scores,
/// or of its sums, belongs to its row i % 2, and four threads share a row.
class BlockWriter {
 public:
  BlockWriter(KernelWriter& writer, Grid& grid, const Attention& attention, const Tiling& tiling,
              const Indices& block)
      : w_(writer),
        b_(writer.b),
        grid_(grid),
        a_(attention),
        p_(attention.values),
        t_(tiling),
        block_(block),
        own_keys_(tiling.depth / tiling.units_k),
        first_step_(block[3] * tiling.steps(p_)),
        lane_(grid.thread() % warp_threads),
        unit_m_(grid.thread() / warp_threads % tiling.units_m),
        unit_k_(grid.thread() / warp_threads / tiling.units_m),
        memory_(grid.allocate(attention.shared_bytes(tiling))),
        scratch_(grid.allocate(attention.scratch_bytes(writer.problem.target.gpu, tiling))),
        queries_(stage(a_.queries, a_.queries_ring(t_), block[1], 0)),
        keys_(stage(a_.keys, a_.keys_ring(t_), 0, first_step_)),
        values_(stage(p_, t_.columns_ring(p_), 0, first_step_)),
        row_(writer, grid, 4, 1) {}

  void write() {
    SoftwarePipeline pipeline(w_, grid_, p_, t_, steps_in_split(p_, t_, block_[3]), keys_, values_);
    Results results(w_, grid_, p_, t_, block_, memory_);
    results.read_ahead(true);
    grid_.when_ready(results.wanted(), [&] {
      const bool copied = queries_.side().copied;
      if (copied) queries_.copy(0);
      const Values fetched = copied ? Values{} : queries_.fetch(0);
      pipeline.start_operands([&] {
        results.read_ahead(false);
        if (!copied) queries_.put(0, fetched);
      });
      const Value least = b_.literal(Scalar::of(DType::f32, -INFINITY));
      const State nothing{zeros(t_.unit_n / 2), {least, least}, zeros(2)};
      spill(t_.summation(p_).is_blocked() ? run_in_blocks(pipeline, nothing)
                                          : run(pipeline, nothing));
      results.finish();
    });
  }

 private:
  /// The softmax so far. Tops are those of whole rows, but totals are this thread's share.
  struct State {
    Values sums;
    Values tops;
    Values totals;

    static State of(const Values& all) {
      return {
          {all.begin(), all.end() - 4}, {all.end() - 4, all.end() - 2}, {all.end() - 2, all.end()}};
    }
    Values all() const {
      Values result = sums;
      result.insert(result.end(), {tops[0], tops[1], totals[0], totals[1]});
      return result;
    }
  };

  Staging stage(const Product& product, const Ring& ring, const Index& tile, const Index& first) {
    const Value memory = b_.advance(memory_, staged_bytes_);
    staged_bytes_ += ring.bytes();
    return {w_, grid_, product, product.columns, ring, {block_[0], tile, first}, memory};
  }

  Values zeros(int count) {
    Values result(count, b_.literal({DType::f32, 0}));
    return result;
  }

  Index row(int64_t which) const { return unit_m_ * fragment + lane_ / 4 + which * 8; }

  State run(SoftwarePipeline& pipeline, const State& nothing) {
    const auto step = [&](const Index& number, const Values& carried,
                          const InterleavedCopies& refill) {
      return take_step(number, State::of(carried), refill).all();
    };
    return State::of(pipeline.run(nothing.all(), step));
  }

  /// The partials are the state of the current block of keys, and the totals that of those before.
  State run_in_blocks(SoftwarePipeline& pipeline, const State& nothing) {
    const auto step = [&](const Index& number, const Values& carried,
                          const InterleavedCopies& refill) {
      CompensatedSums states = CompensatedSums::of(carried);
      states.partials = take_step(number, State::of(states.partials), refill).all();
      return b_.branch(
          t_.summation(p_).ends_block(b_, number, t_.additions(p_)),
          [&] { return carry(states).all(); }, [&] { return states.all(); });
    };
    const Values last = pipeline.run(CompensatedSums{nothing.all(), nothing.all()}.all(), step);
    return State::of(carry(CompensatedSums::of(last)).totals);
  }

  CompensatedSums carry(const CompensatedSums& states) {
    const State current = State::of(states.partials);
    State earlier = State::of(states.totals);
    rescale(earlier, current.tops);
    const CompensatedSums sums = CompensatedSums{current.sums, earlier.sums}.carried(w_);
    const CompensatedSums totals = CompensatedSums{current.totals, earlier.totals}.carried(w_);
    return {State{sums.partials, current.tops, totals.partials}.all(),
            State{sums.totals, current.tops, totals.totals}.all()};
  }

  State take_step(const Index& step, State state, const InterleavedCopies& refill) {
    refill(0, 1);
    for (int pair = 0; pair < own_keys_ / 4; ++pair) read_mask_ahead(pair_at(step, pair));
    const Values products = score(keys_.tile(step).transposed());
    Values logits;
    for (int pair = 0; pair < own_keys_ / 4; ++pair) {
      const auto first = products.begin() + (int64_t{2} * pair);
      const auto [point, guards] = pair_at(step, pair);
      logits.push_back(logits_at(w_, b_.join({first, first + 2}), point, guards));
    }
    raise_tops(logits, state);
    Values words;
    for (size_t pair = 0; pair < logits.size(); ++pair) {
      const Value powers = exp_below(w_, logits[pair], state.tops[pair % 2]);
      Value& total = state.totals[pair % 2];
      total = w_.apply(Op::add, {total, across(Op::add, powers)});
      words.push_back(b_.bitcast(w_.convert(powers, p_.dtype), DType::u32));
    }
    for (int k = 0; k < own_keys_; k += fragment) {
      const auto first = words.begin() + (k / 4);
      state.sums = multiply({first, first + 4}, values_.tile(step), 0, t_.unit_n,
                            unit_k_ * own_keys_ + k, state.sums);
    }
    return state;
  }

  Values score(const SharedTile& keys) {
    Values products = zeros(own_keys_ / 2);
    for (int k = 0; k < a_.features(); k += fragment) {
      const Values left = load_fragments(w_, grid_, queries_.tile(0), unit_m_ * fragment, k, true);
      products = multiply(left, keys, unit_k_ * own_keys_, own_keys_, k, products);
    }
    return products;
  }

  /// Adds one left fragment times `count` columns of a tile.
  Values multiply(const Values& left, const SharedTile& tile, const Index& first, int count,
                  const Index& k, const Values& sums) {
    Values right;
    for (int j = 0; j < count; j += fragment)
      std::ranges::copy(load_fragments(w_, grid_, tile, first + j, k, false),
                        std::back_inserter(right));
    return multiply_fragments(w_, grid_, p_.dtype, left, right, sums, scratch_);
  }

  struct Pair {
    Indices point;
    Indices guards;
  };

  Pair pair_at(const Index& step, int pair) const {
    Indices point(p_.domain.size());
    Indices checked;  // by the whole block
    Indices guards;
    p_.batch.place(block_[0], point, checked);
    p_.rows.outer.place(block_[1] * t_.m() + row(pair % 2), point, guards);
    const Index key = unit_k_ * own_keys_ + int64_t{pair / 2} * 8 + lane_ % 4 * 2;
    p_.k.place((first_step_ + step) * t_.depth + key + Builder::lane(2), point, guards);
    return {point, guards};
  }

  /// So that the latency of a mask or a bias passes while the scores are computed.
  void read_mask_ahead(const Pair& pair) {
    read_within_ahead(w_, pair.point, 2, pair.guards,
                      [&](NodeId id) { return !is_factor(*w_.problem.attention(), id); });
  }

  Value across(Op op, Value pair) {
    return w_.apply(op, {b_.extract(pair, 0), b_.extract(pair, 1)});
  }

  Values among_row(Op op, const Values& own) {
    return row_.all_reduce(own, [&](const Values& a, const Values& c) {
      return Values{w_.apply(op, {a[0], c[0]}), w_.apply(op, {a[1], c[1]})};
    });
  }

  void raise_tops(const Values& logits, State& state) {
    Values tops = state.tops;
    for (size_t pair = 0; pair < logits.size(); ++pair)
      tops[pair % 2] = w_.apply(Op::max, {across(Op::max, logits[pair]), tops[pair % 2]});
    rescale(state, among_row(Op::max, tops));
  }

  /// Scales down what was summed under lower tops.
  void rescale(State& state, const Values& tops) {
    const auto scale = [&](Value& value, size_t which) {
      if (b_.as_literal(value)) return;  // still zero
      value = w_.apply(Op::multiply, {value, exp_below(w_, state.tops[which], tops[which])});
    };
    for (size_t i = 0; i < state.sums.size(); ++i) scale(state.sums[i], i / 2 % 2);
    for (size_t i = 0; i < state.totals.size(); ++i) scale(state.totals[i], i);
    state.tops = tops;
  }

  void spill(const State& state) {
    const Values totals = among_row(Op::add, state.totals);
    spill_fragments(b_, t_, lane_, {unit_k_, unit_m_, 0}, state.sums, memory_);
    for (int which = 0; which < 2; ++which) {
      b_.store(b_.advance(memory_, t_.sum_offset(unit_k_, row(which), t_.n())),
               b_.join({state.tops[which], totals[which]}), 8, b_.holds(Indices{-(lane_ % 4)}));
    }
  }

  KernelWriter& w_;
  Builder& b_;
  Grid& grid_;
  const Attention& a_;
  const Product& p_;
  const Tiling& t_;
  const Indices& block_;
  int own_keys_;  // a warp's, in each step
  Index first_step_;
  Index lane_, unit_m_, unit_k_;
  Value memory_;
  Value scratch_;
  int64_t staged_bytes_ = 0;
  Staging queries_, keys_, values_;
  Exchange row_;
};

}  // namespace

void write_attention(KernelWriter& writer, const Attention& attention, const Tiling& tiling) {
  Grid grid(writer, tiling.blocks(attention.values), tiling.threads(attention.values));
  grid.for_each_block(
      [&](const Indices& block) { BlockWriter(writer, grid, attention, tiling, block).write(); });
}

}  // namespace ingot::gpu
