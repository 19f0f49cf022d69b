#include "passes/schedule/gpu/multiplier.h"

#include <algorithm>

#include "passes/schedule/gpu/warp.h"
#include "passes/schedule/writer/reduction.h"

namespace ingot::gpu {

namespace {

/// Those of the same columns come together, since they share what the epilogue loads.
std::vector<Run> runs_of(Builder& b, const Tiling& tiling, const Index& lane, const Indices& unit,
                         const Values& sums) {
  std::vector<Run> runs;
  for (int n = 0; n < tiling.unit_n; n += interleaved_columns) {
    for (int m = 0; m < tiling.unit_m; m += 8) {
      const int first = (((m / 16 * tiling.unit_n) + n) / 2) + (m % 16 / 4);
      Values own;
      for (int i = 0; i < interleaved_run; ++i) own.push_back(sums[first + (i / 2 * 4) + (i % 2)]);
      runs.push_back({unit[1] * tiling.unit_m + m + lane / 4,
                      unit[2] * tiling.unit_n + n + lane % 4 * interleaved_run, b.join(own)});
    }
  }
  return runs;
}

}  // namespace

void spill_fragments(Builder& b, const Tiling& tiling, const Index& lane, const Indices& unit,
                     const Values& sums, Value memory) {
  const Index m = unit[1] * tiling.unit_m + lane / 4;
  if (tiling.interleaves) {
    for (const Run& run : runs_of(b, tiling, lane, unit, sums))
      b.store(b.advance(memory, tiling.sum_offset(unit[0], run.m, run.n)), run.sums, chunk_bytes);
    return;
  }
  const Index n = unit[2] * tiling.unit_n + lane % 4 * 2;
  const int64_t across = tiling.unit_n / 8;
  for (int64_t i = 0; i < std::ssize(sums); i += 2) {
    const Index offset = tiling.sum_offset(unit[0], m + (i / 4 / across * 16) + (i % 4 * 4),
                                           n + (i / 4 % across * 8));
    b.store(b.advance(memory, offset), b.join({sums[i], sums[i + 1]}), 8);
  }
}

Multiplier::Multiplier(KernelWriter& writer, Grid& grid, const Product& product,
                       const Tiling& tiling)
    : w_(writer), b_(writer.b), grid_(grid), product_(product), tiling_(tiling) {
  const Indices unit = unflatten(grid.thread() / (product.mma ? warp_threads : 1),
                                 Dims{tiling.units_k, tiling.units_m, tiling.units_n});
  unit_k_ = unit[0];
  unit_m_ = unit[1];
  unit_n_ = unit[2];
  if (product.mma) {
    scratch_ = grid.allocate(
        mma_scratch_bytes(w_.problem.target.gpu, grid.threads(), tiling.unit_m, tiling.unit_n));
  }
}

Values Multiplier::zeros() const {
  const int lanes = product_.mma ? 1 : tiling_.unit_n;
  const int count = product_.mma ? tiling_.unit_m * tiling_.unit_n / warp_threads : tiling_.unit_m;
  Values sums(count, b_.literal({product_.accumulator, 0}, lanes));
  return sums;
}

Values Multiplier::multiply(Values sums, const SharedTile& rows, const SharedTile& columns,
                            const InterleavedCopies& copies) const {
  if (tiling_.by_warpgroups && w_.problem.target.gpu.mma == GpuTraits::Support::native)
    return multiply_by_warpgroup(std::move(sums), rows, columns, copies);
  if (product_.mma) return multiply_by_warp(std::move(sums), rows, columns, copies);
  copies(0, 1);
  return multiply_by_thread(std::move(sums), rows, columns);
}

Values Multiplier::multiply_by_warp(Values sums, const SharedTile& rows, const SharedTile& columns,
                                    const InterleavedCopies& copies) const {
  const int depth = product_.unit_depth();
  const auto each_tap =
      static_cast<int>(product_.used_depth(tiling_.depth) / (depth * tiling_.units_k));
  const int count = each_tap * product_.taps;
  const auto load = [&](const Index& slice) {
    const Index tap = slice / each_tap;
    const Index k = (slice % each_tap * tiling_.units_k + unit_k_) * depth;
    std::pair<Values, Values> both;
    for (int i = 0; i < tiling_.unit_m; i += 16) {
      std::ranges::copy(
          load_fragments(w_, grid_, rows, unit_m_ * tiling_.unit_m + i + tap, k, true),
          std::back_inserter(both.first));
    }
    for (int j = 0; j < tiling_.unit_n; j += 16) {
      std::ranges::copy(load_fragments(w_, grid_, columns, unit_n_ * tiling_.unit_n + j,
                                       tap * rows.ring.depth + k, false),
                        std::back_inserter(both.second));
    }
    return both;
  };
  const auto add = [&](const std::pair<Values, Values>& both, const Values& partial) {
    return multiply_fragments(w_, grid_, types(), both.first, both.second, partial, scratch_);
  };
  if (w_.problem.target.gpu.mma == GpuTraits::Support::expanded) {
    for (int part = 0; part < count; ++part) copies(part, count);
    return b_.loop(0, count, std::move(sums), [&](const Index& slice, const Values& partial) {
      return add(load(slice), partial);
    });
  }
  // The assembler moves no load across a copy, so the next fragments are asked for first.
  std::pair<Values, Values> next = load(0);
  for (int slice = 0; slice < count; ++slice) {
    const std::pair<Values, Values> current = next;
    if (slice + 1 < count) next = load(slice + 1);
    copies(slice, count);
    sums = add(current, sums);
  }
  return sums;
}

Values Multiplier::multiply_by_warpgroup(Values sums, const SharedTile& rows,
                                         const SharedTile& columns,
                                         const InterleavedCopies& copies) const {
  const std::vector results(sums.size(), b_.type(sums[0]));
  for (int64_t tap = 0; tap < product_.taps; ++tap) {
    for (int k = 0; k < product_.used_depth(tiling_.depth); k += product_.unit_depth()) {
      // The swizzle follows the address, so a matrix may start at any line.
      sums.insert(sums.end(), {b_.advance(rows.at(b_, unit_m_ / 4 * 64, k), tap * swizzled_bytes),
                               columns.at(b_, 0, (tap * rows.ring.depth) + k)});
    }
  }
  const Values pending = b_.emit(instruction::WarpgroupMma{types()}, sums, results);
  copies(0, 1);
  return b_.emit(instruction::AwaitWarpgroup{tiling_.runs_on ? 1 : 0}, pending, results);
}

Values Multiplier::finish(const Values& sums) const {
  if (!tiling_.runs_on || w_.problem.target.gpu.mma != GpuTraits::Support::native) return sums;
  const Values ready =
      b_.emit(instruction::AwaitWarpgroup{}, sums, std::vector(sums.size(), b_.type(sums[0])));
  grid_.barrier();
  return ready;
}

Values Multiplier::multiply_by_thread(Values sums, const SharedTile& rows,
                                      const SharedTile& columns) const {
  const auto body = [&](const Indices& at, Values partial) {
    const Index k = (at[0] * tiling_.units_k + unit_k_) * 4;
    const Values left = load_lines(b_, product_.dtype, rows, own_rows(), k);
    const Values right = load_lines(b_, product_.dtype, columns, own_columns(), k);
    return multiply_lines(w_, left, right, std::move(partial));
  };
  return loop_nest(b_, {tiling_.depth / (4 * tiling_.units_k)}, std::move(sums), 4, body);
}

ThreadLines Multiplier::own_rows() const {
  return {tiling_.unit_m, unit_m_, tiling_.units_m, product_.rows.k_major};
}

ThreadLines Multiplier::own_columns() const {
  return {tiling_.unit_n, unit_n_, tiling_.units_n, product_.columns.k_major};
}

std::vector<Run> Multiplier::runs(const Values& sums) const {
  return runs_of(b_, tiling_, grid_.thread() % warp_threads, {unit_k_, unit_m_, unit_n_}, sums);
}

void Multiplier::spill(const Values& sums, Value memory) const {
  if (product_.mma) {
    return spill_fragments(b_, tiling_, grid_.thread() % warp_threads, {unit_k_, unit_m_, unit_n_},
                           sums, memory);
  }
  ThreadLines rows = own_rows();
  rows.first = unit_k_ * tiling_.m();
  store_lines(b_, memory, tiling_.sums_pitch(), rows, own_columns(), sums);
}

}  // namespace ingot::gpu
