#include "passes/schedule/gpu/attention_multiplier.h"

#include <algorithm>
#include <numeric>

#include "passes/schedule/gpu/multiplier.h"
#include "passes/schedule/gpu/register_tile.h"
#include "passes/schedule/gpu/warp.h"

namespace ingot::gpu {
namespace {

/// A warp has 16 queries. `mma` leaves a thread two of them, 8 apart, and of every 8 keys two
/// neighbours. It wants its next left operand in the same threads, so exponentials never move.
class ByWarps final : public AttentionMultiplier {
 public:
  ByWarps(KernelWriter& writer, Grid& grid, const Attention& attention, const Tiling& tiling)
      : w_(writer),
        b_(writer.b),
        grid_(grid),
        p_(attention.values),
        t_(tiling),
        features_(attention.features()),
        warp_keys_(tiling.depth / tiling.units_k),
        lane_(grid.thread() % warp_threads),
        unit_m_(grid.thread() / warp_threads % tiling.units_m),
        scratch_(grid.allocate(attention.scratch_bytes(writer.problem.target.gpu, tiling))) {
    unit_k = grid.thread() / warp_threads / tiling.units_m % tiling.units_k;
    lanes = sums_run = 2;
    for (const int row : {0, 8}) own_queries.push_back(unit_m_ * 16 + lane_ / 4 + row);
    for (int key = 0; key < warp_keys_; key += 8)
      own_keys.push_back(unit_k * warp_keys_ + key + lane_ % 4 * 2 + Builder::lane(2));
    zeros.assign(tiling.unit_n / 2, b_.literal({DType::f32, 0}));
  }

  Values score(const SharedTile& queries, const SharedTile& keys) override {
    const auto add_features = [&](const Indices& slice, const Values& partial) {
      const Index k = slice[0] * p_.unit_depth();
      const Values left = load_fragments(w_, grid_, queries, unit_m_ * 16, k, true);
      const Values right = load_columns(keys, unit_k * warp_keys_, warp_keys_, k, false);
      return multiply_fragments(w_, grid_, {p_.dtype}, left, right, partial, scratch_);
    };
    // An expanded `mma` is too long to unroll.
    const bool unrolls = w_.problem.target.gpu.mma == GpuTraits::Support::native;
    const Values sums =
        loop_nest(b_, {features_ / p_.unit_depth()}, Values(warp_keys_ / 2, zeros[0]),
                  unrolls ? features_ : 1, add_features);
    Values pairs;
    for (size_t i = 0; i < sums.size(); i += 2) pairs.push_back(b_.join({sums[i], sums[i + 1]}));
    return pairs;
  }

  Values mix(const Values& exponentials, const SharedTile& values, Values sums) override {
    for (int k = 0; k < warp_keys_; k += p_.unit_depth()) {
      const Values left = left_fragment(std::span(exponentials).subspan(k / 4));
      const Values right = load_columns(values, 0, t_.unit_n, unit_k * warp_keys_ + k, true);
      sums = multiply_fragments(w_, grid_, {p_.dtype}, left, right, sums, scratch_);
    }
    return sums;
  }

  void spill(const Values& sums, Value memory) override {
    spill_fragments(b_, t_, lane_, {unit_k, unit_m_, 0}, sums, memory);
  }

 private:
  bool is_tf32() const { return p_.dtype == DType::f32; }

  /// In TF32 a thread should bring k and k + 4. It brings its two neighbours instead, and takes the
  /// values in the same order.
  Values left_fragment(std::span<const Value> pairs) {
    Values words;
    for (int i = 0; i < 4; ++i) {
      words.push_back(is_tf32() ? round_for_tf32(b_, b_.extract(pairs[i % 2], i / 2))
                                : b_.bitcast(w_.convert(pairs[i], p_.dtype), DType::u32));
    }
    return words;
  }

  /// The right fragments of `count` columns. `ldmatrix` neither transposes nor reorders TF32.
  Values load_columns(const SharedTile& tile, const Index& first, int count, const Index& k,
                      bool takes_neighbours) {
    Values words;
    if (!is_tf32() || (tile.ring.k_major && !takes_neighbours)) {
      for (int j = 0; j < count; j += 16) {
        std::ranges::copy(load_fragments(w_, grid_, tile, first + j, k, false),
                          std::back_inserter(words));
      }
      return words;
    }
    for (int j = 0; j < count; j += 8) {
      for (const int64_t i : {0, 1}) {
        const Index own = takes_neighbours ? lane_ % 4 * 2 + i : lane_ % 4 + i * 4;
        const Value element = b_.load({DType::f32}, tile.at(b_, first + j + lane_ / 4, k + own));
        words.push_back(round_for_tf32(b_, element));
      }
    }
    return words;
  }

  KernelWriter& w_;
  Builder& b_;
  Grid& grid_;
  const Product& p_;
  const Tiling& t_;
  int features_;
  int warp_keys_;
  Index lane_, unit_m_;
  Value scratch_;
};

/// The threads of a team score keys of their own, and then mix columns of their own over all the
/// team's keys. In between, the exponentials pass through shared memory.
class ByThreads final : public AttentionMultiplier {
 public:
  ByThreads(KernelWriter& writer, Grid& grid, const Attention& attention, const Tiling& tiling,
            SharedTile exponentials)
      : w_(writer),
        b_(writer.b),
        grid_(grid),
        a_(attention),
        t_(tiling),
        exponentials_(std::move(exponentials)) {
    const Indices unit = unflatten(grid.thread(), Dims{t_.units_k, t_.units_m, t_.units_n});
    unit_k = unit[0];
    rows_ = {t_.unit_m, unit[1], t_.units_m, true};
    keys_ = {a_.thread_keys(t_), unit[2], t_.units_n, !a_.keys.columns.k_major,
             unit_k * (t_.depth / t_.units_k)};
    columns_ = {t_.unit_n, unit[2], t_.units_n, a_.values.columns.k_major};
    lanes = keys_.run();
    for (int i = 0; i < rows_.count; ++i) own_queries.push_back(rows_.position(i));
    for (int j = 0; j < keys_.count; j += lanes)
      own_keys.push_back(keys_.position(j) + Builder::lane(lanes));
    zeros = zero_tile(columns_);
  }

  Values score(const SharedTile& queries, const SharedTile& keys) override {
    const Values sums = multiply(queries, keys, keys_, 0, a_.features(), zero_tile(keys_));
    Values vectors;
    for (int j = 0; j < keys_.count; j += lanes) {
      for (const Value row : sums) vectors.push_back(b_.extract(row, j, lanes));
    }
    return vectors;
  }

  Values mix(const Values& exponentials, const SharedTile& values, Values sums) override {
    for (int i = 0; i < std::ssize(exponentials); ++i) {
      const Index key = keys_.position(i / rows_.count * lanes);
      b_.store(exponentials_.at(b_, own_queries[i % rows_.count], key), exponentials[i], 4 * lanes);
    }
    grid_.barrier();
    sums = multiply(exponentials_, values, columns_, keys_.first, t_.depth / t_.units_k, sums);
    if (values.ring.slots == 1 && t_.steps(a_.values) > 1) grid_.barrier();
    return sums;
  }

  void spill(const Values& sums, Value memory) override {
    store_lines(b_, b_.advance(memory, t_.sum_offset(unit_k, 0, 0)), t_.sums_pitch(), rows_,
                columns_, sums);
  }

 private:
  Values zero_tile(const ThreadLines& columns) {
    Values sums(rows_.count, b_.literal({DType::f32, 0}, columns.count));
    return sums;
  }

  Values multiply(const SharedTile& left, const SharedTile& right, const ThreadLines& columns,
                  const Index& first, int depth, Values sums) {
    const int unrolled = std::gcd(depth, rows_.count * columns.count > 32 ? 8 : 16);
    return b_.loop(0, depth / unrolled, std::move(sums), [&](const Index& trip, Values partial) {
      for (int i = 0; i < unrolled; i += 4) {
        const Index k = first + trip * unrolled + i;
        const Values own_rows = load_lines(b_, DType::f32, left, rows_, k);
        const Values own_columns = load_lines(b_, DType::f32, right, columns, k);
        partial = multiply_lines(w_, own_rows, own_columns, std::move(partial));
      }
      return partial;
    });
  }

  KernelWriter& w_;
  Builder& b_;
  Grid& grid_;
  const Attention& a_;
  const Tiling& t_;
  SharedTile exponentials_;
  ThreadLines rows_{}, keys_{}, columns_{};
};

}  // namespace

std::unique_ptr<AttentionMultiplier> AttentionMultiplier::of(KernelWriter& writer, Grid& grid,
                                                             const Attention& attention,
                                                             const Tiling& tiling,
                                                             const SharedTile& exponentials) {
  if (attention.values.mma) return std::make_unique<ByWarps>(writer, grid, attention, tiling);
  return std::make_unique<ByThreads>(writer, grid, attention, tiling, exponentials);
}

}  // namespace ingot::gpu
