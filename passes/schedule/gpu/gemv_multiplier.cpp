#include "passes/schedule/gpu/gemv_multiplier.h"

#include <algorithm>
#include <cmath>

#include "passes/schedule/gpu/exchange.h"
#include "passes/schedule/gpu/warp.h"
#include "passes/schedule/writer/weights.h"

namespace ingot::gpu {

int64_t Gemv::scratch_bytes(const GpuTraits& gpu) const {
  return GemvChunks::vectors * mma_scratch_bytes(gpu, threads(), strip_columns, most_rows);
}

GemvMultiplier::GemvMultiplier(KernelWriter& writer, Grid& grid, const Gemv& gemv,
                               GemvChunks& chunks, Value rows)
    : w_(writer),
      b_(writer.b),
      grid_(grid),
      g_(gemv),
      chunks_(chunks),
      rows_(rows),
      lane_(grid.thread() % warp_threads),
      scratch_(grid.allocate(gemv.scratch_bytes(writer.problem.target.gpu))) {}

Values GemvMultiplier::zeros() const {
  Values sums(4, b_.literal({DType::f32, 0}));
  return sums;
}

Values GemvMultiplier::mma(const Values& left, const Values& right, const Values& sums) {
  return multiply_fragments(w_, grid_, {g_.product.dtype}, left, right, sums, scratch_,
                            static_cast<int>(right.size() / 2));
}

Values GemvMultiplier::multiply(Value slot, const Index& k) {
  return g_.multiplies_integers() ? multiply_integers(slot, k) : multiply_floats(slot, k);
}

Values GemvMultiplier::multiply_floats(Value slot, const Index& k) {
  const Value own_row = b_.advance(rows_, min(lane_ / 4, g_.rows() - 1) * g_.row_bytes());
  // Two sets, so that one `mma` need not wait for the last.
  std::vector sums(2, zeros());
  for (int64_t group = 0; group < g_.chunk_depth() / GemvChunks::group_depth; ++group) {
    const Values low = chunks_.read(slot, group, 0);
    const Values high = chunks_.read(slot, group, 1);
    Values row;
    for (int i = 0; i < GemvChunks::vectors; ++i) {
      const Index at = Gemv::byte_in_row(k + group * GemvChunks::group_depth + chunks_.k_of(i));
      row.push_back(b_.load({DType::u32, 4}, b_.advance(own_row, at), chunk_bytes));
    }
    for (const int half : {0, 1}) {
      Values left;
      Values right;
      for (int i = 0; i < GemvChunks::vectors; ++i) {
        for (const int j : {2 * half, (2 * half) + 1}) {
          left.insert(left.end(), {b_.extract(low[i], j), b_.extract(high[i], j)});
          right.push_back(b_.extract(row[i], j));
        }
      }
      sums[half] = mma(left, right, sums[half]);
    }
  }
  for (int i = 0; i < 4; ++i) sums[0][i] = b_.compute(Op::add, {sums[0][i], sums[1][i]});
  return sums[0];
}

/// With no exponent, an integer's bits are a subnormal f16, which `mma` multiplies exactly.
Values GemvMultiplier::integer_sums(const std::vector<PackedRun>& runs, const Values& row,
                                    int first, int count) {
  const Value none = b_.literal({DType::u32, 0});
  std::vector<Values> groups;
  for (auto run = runs.begin(); run != runs.end(); run += 2) {
    Values& total = groups.emplace_back(zeros());
    for (const int parity : {0, 1}) {
      Values left;
      Values right;
      for (int i = first; i < first + count; ++i) {
        for (const int j : {0, 1}) {
          const int pair = (4 * i) + (2 * j) + parity;
          left.insert(left.end(), {run[0].pair(pair, none), run[1].pair(pair, none)});
          right.push_back(b_.extract(row[i], (2 * parity) + j));
        }
      }
      const Values sums = mma(left, right, zeros());
      const double unit = std::ldexp(1, 24 - PackedRun::lowest_bit(*g_.product.format, parity));
      for (int i = 0; i < 4; ++i)
        total[i] = b_.compute(Op::fma, {sums[i], b_.like(sums[i], unit), total[i]});
    }
  }
  const Value is_first = b_.holds(Indices{1 - lane_ % 4});
  for (int i = 0; i < 4; ++i)
    groups[0][i] = b_.compute(Op::select, {is_first, groups[0][i], groups[1][i]});
  return groups[0];
}

/// Dequantizing each weight would take as long as reading it. So column n of the right operand is
/// the row's run n, among zeros, and each run gets a sum of its own, to be scaled once.
Values GemvMultiplier::multiply_integers(Value slot, const Index& k) {
  const WeightFormat format = g_.chunk_format();
  const LoadPacked load = chunks_.loader(slot);
  const WeightLoader load_parameter = [&](DType dtype, const Index& position) {
    return load({dtype}, position * bytes(dtype));
  };
  const Index g = lane_ / 4;
  const Index t = lane_ % 4;
  std::vector<PackedRun> runs;
  for (int64_t i = 0; i < 4; ++i)
    runs.emplace_back(b_, format, chunks_.k_of(0) + i / 2 * GemvChunks::group_depth, g + i % 2 * 8,
                      load);
  const Value is_own = b_.holds(Indices{g % 4 - t, t - g % 4});
  Values row;
  for (int64_t i = 0; i < GemvChunks::vectors; ++i) {
    row.push_back(b_.load({DType::u32, 4},
                          b_.advance(rows_, Gemv::byte_in_row(k + g * run_rows + i * 8)),
                          chunk_bytes, is_own));
  }

  Values results(2, zeros()[0]);
  const auto each = static_cast<int>(std::min<int64_t>(format.block(), run_rows) / 8);
  for (int first = 0; first < GemvChunks::vectors; first += each) {
    const Values sums = integer_sums(runs, row, first, each);
    for (int64_t i = 0; i < 4; ++i) {
      const Index own = (t * 2 + i % 2) * run_rows + int64_t{8} * first;
      const Value eights =
          b_.load({DType::f32, each},
                  b_.advance(rows_, Gemv::gap_after(k + own) + int64_t{4} * first), 4 * each);
      Value row_sum = b_.extract(eights, 0);
      for (int j = 1; j < each; ++j)
        row_sum = b_.compute(Op::add, {row_sum, b_.extract(eights, j)});
      const auto read = [&](WeightFormat::Kind kind) {
        return read_parameter(w_, format, kind, own, g + i / 2 * 8, load_parameter);
      };
      const Value centred = b_.compute(
          Op::fma, {b_.compute(Op::negate, {read(WeightFormat::zero_points)}), row_sum, sums[i]});
      Value& result = results[i / 2];
      result = b_.compute(Op::fma, {centred, read(WeightFormat::scales), result});
      if (format.parameters[WeightFormat::minima].is_stored())
        result = b_.compute(Op::fma, {row_sum, read(WeightFormat::minima), result});
    }
  }
  results = Exchange(w_, grid_, 4, 1).all_reduce(results, [&](const Values& x, const Values& y) {
    return Values{b_.compute(Op::add, {x[0], y[0]}), b_.compute(Op::add, {x[1], y[1]})};
  });
  return {results[0], results[0], results[1], results[1]};
}

}  // namespace ingot::gpu
