// The kernel of attention. A block keeps its queries in shared memory, and the keys and values that
// they can see pass through it. Each step scores some keys, takes them into the online softmax, and
// adds their values to the sums.
#include <algorithm>

#include "passes/graph/rewrite.h"
#include "passes/schedule/gpu/attention_multiplier.h"
#include "passes/schedule/gpu/exchange.h"
#include "passes/schedule/gpu/online_softmax.h"
#include "passes/schedule/gpu/operand.h"
#include "passes/schedule/gpu/results.h"
#include "passes/schedule/gpu/software_pipeline.h"
#include "passes/schedule/gpu/warp.h"
#include "passes/schedule/writer/attention.h"

namespace ingot::gpu {
namespace {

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
        memory_(grid.allocate(attention.tile_bytes(tiling))),
        queries_(stage(a_.queries, a_.queries_ring(t_), block[1], 0)),
        multiplier_(AttentionMultiplier::of(
            writer, grid, a_, t_, {take(a_.exponentials_ring(t_)), 0, a_.exponentials_ring(t_)})),
        softmax_(writer, multiplier_->zeros, a_.thread_queries(t_), multiplier_->sums_run,
                 t_.summation(p_), t_.additions(p_)),
        team_(writer, grid, a_.team(t_), 1),
        results_(writer, grid, p_, t_, block, memory_) {}

  void write() {
    results_.read_ahead(true);
    grid_.when_ready(results_.wanted(), [&] {
      if (!a_.has_key_ranges)
        return attend(block_[3] * t_.steps(p_), steps_in_split(p_, t_, block_[3]));
      // The splits share out the visible steps, and those that are left with none do nothing.
      const auto [first, count] = visible_steps();
      const int64_t each = t_.steps(p_);
      const Index splits = t_.splits > 1 ? max(ceil_div(count, each), 1) : 1;
      results_.use_splits(splits);
      b_.when(b_.holds(Indices{splits - 1 - block_[3]}),
              [&] { attend(first + block_[3] * each, min(count - block_[3] * each, each)); });
    });
  }

 private:
  using State = OnlineSoftmax::State;

  struct Place {
    Indices point;
    Indices guards;
  };

  Value take(const Ring& ring) {
    const Value memory = b_.advance(memory_, taken_bytes_);
    taken_bytes_ += ring.bytes();
    return memory;
  }

  Staging stage(const Product& product, const Ring& ring, const Index& tile, const Index& first) {
    return {w_, grid_, product, product.columns, ring, {block_[0], tile, first}, take(ring)};
  }

  Place place_of(const Index& query) const {
    Place place{.point = Indices(p_.domain.size())};
    Indices checked;  // by the whole block
    p_.batch.place(block_[0], place.point, checked);
    p_.rows.outer.place(block_[1] * t_.m() + query, place.point, place.guards);
    return place;
  }

  /// The first step with a key that one of the block's queries sees, and how many lead to the last.
  std::pair<Index, Index> visible_steps() {
    const int queries = a_.ranges_vary_by_query ? t_.m() : 1;
    const int readers = std::min(queries, warp_threads);
    const auto widest = [&](const Values& a, const Values& c) {
      return Values{w_.apply(Op::min, {a[0], c[0]}), w_.apply(Op::max, {a[1], c[1]})};
    };
    Values range;
    for (int i = 0; i < queries; i += readers) {
      const auto [point, guards] = place_of(grid_.thread() % readers + i);
      const KeyRange own = key_range_at(w_, point, 1, guards).value_or(KeyRange{});
      range = i == 0 ? Values{own.first, own.end} : widest(range, {own.first, own.end});
    }
    range = Exchange(w_, grid_, readers, 1).all_reduce(range, widest);
    const Variable key{.high = p_.k.size()};
    const Index first = w_.clamped(range[0], key) / t_.depth;
    return {first, ceil_div(w_.clamped(range[1], key), t_.depth) - first};
  }

  void attend(const Index& first_step, const Index& steps) {
    Staging keys = stage(a_.keys, a_.keys_ring(t_), 0, first_step);
    Staging values = stage(p_, a_.values_ring(t_), block_[2], first_step);
    SoftwarePipeline pipeline(w_, grid_, p_, t_, steps, keys, values);
    const bool copied = queries_.side().copied;
    if (copied) queries_.copy(0);
    const Values fetched = copied ? Values{} : queries_.fetch(0);
    pipeline.start_operands([&] {
      results_.read_ahead(false);
      if (!copied) queries_.put(0, fetched);
    });
    const auto step = [&](const Index& number, const Values& carried,
                          const InterleavedCopies& copies) {
      copies(0, 1);
      return softmax_.step(number, carried, [&](State state) {
        return take_keys(first_step + number, keys.tile(number), values.tile(number),
                         std::move(state));
      });
    };
    spill(softmax_.result(pipeline.run(softmax_.initial(), step)));
    results_.finish();
  }

  State take_keys(const Index& step, const SharedTile& keys, const SharedTile& values,
                  State state) {
    // A visible step lies within the keys, which its bounds alone do not show.
    const int64_t last = ceil_div(p_.k.size(), t_.depth) - 1;
    const std::vector<Place> places =
        places_of_scores(a_.has_key_ranges ? b_.bind(b_.value(step), 0, last) : step);
    // The latency of a mask or a bias passes while the scores are computed.
    for (const auto& [point, guards] : places) {
      read_within_ahead(w_, point, multiplier_->lanes, guards,
                        [&](NodeId id) { return !is_factor(*w_.problem.attention(), id); });
    }
    Values logits = multiplier_->score(queries_.tile(0), keys.transposed());
    for (size_t i = 0; i < logits.size(); ++i)
      logits[i] = logits_at(w_, logits[i], places[i].point, places[i].guards);
    const Values exponentials = softmax_.exponentials(
        logits, state, [&](const Values& maxima) { return among_team(Op::max, maxima); });
    state.sums = multiplier_->mix(exponentials, values, state.sums);
    return state;
  }

  std::vector<Place> places_of_scores(const Index& step) const {
    std::vector<Place> places;
    for (const Index& key : multiplier_->own_keys) {
      for (const Index& query : multiplier_->own_queries) {
        Place& place = places.emplace_back(place_of(query));
        p_.k.place(step * t_.depth + key, place.point, place.guards);
      }
    }
    return places;
  }

  Values among_team(Op op, Values own) {
    const Value all = team_.all_reduce({b_.join(own)}, [&](const Values& a, const Values& c) {
      return Values{w_.apply(op, {a[0], c[0]})};
    })[0];
    for (int i = 0; i < std::ssize(own); ++i) own[i] = b_.extract(all, i);
    return own;
  }

  void spill(const State& state) {
    const Values denominators = among_team(Op::add, state.denominators);
    multiplier_->spill(state.sums, memory_);
    const Value leads_team = b_.holds(Indices{-(grid_.thread() % a_.team(t_))});
    for (size_t i = 0; i < denominators.size(); ++i) {
      const Index offset = t_.sum_offset(multiplier_->unit_k, multiplier_->own_queries[i], t_.n());
      b_.store(b_.advance(memory_, offset), b_.join({state.running_max[i], denominators[i]}), 8,
               leads_team);
    }
  }

  KernelWriter& w_;
  Builder& b_;
  Grid& grid_;
  const Attention& a_;
  const Product& p_;
  const Tiling& t_;
  const Indices& block_;
  Value memory_;
  int64_t taken_bytes_ = 0;
  Staging queries_;
  std::unique_ptr<AttentionMultiplier> multiplier_;
  OnlineSoftmax softmax_;
  Exchange team_;
  Results results_;
};

/// Under a causal mask the last queries take longest, so they start first. They do so for several
/// heads at a time: enough to fill the device, and few enough that their keys stay in the cache.
void write_longest_first(KernelWriter& writer, const Attention& attention, const Tiling& tiling) {
  const Dims blocks = tiling.blocks(attention.values);
  int64_t heads = 16;
  while (blocks[0] % heads != 0) --heads;
  Grid grid(writer, {blocks[0] / heads, blocks[1], heads, blocks[2], blocks[3]},
            tiling.threads(attention.values));
  grid.for_each_block([&](const Indices& at) {
    const Indices block{at[0] * heads + at[2], blocks[1] - 1 - at[1], at[3], at[4]};
    BlockWriter(writer, grid, attention, tiling, block).write();
  });
}

}  // namespace

void write_attention(KernelWriter& writer, const Attention& attention, const Tiling& tiling) {
  if (attention.ranges_vary_by_query) return write_longest_first(writer, attention, tiling);
  Grid grid(writer, tiling.blocks(attention.values), tiling.threads(attention.values));
  grid.for_each_block(
      [&](const Indices& block) { BlockWriter(writer, grid, attention, tiling, block).write(); });
}

}  // namespace ingot::gpu
