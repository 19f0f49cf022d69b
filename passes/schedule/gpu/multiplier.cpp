#include "passes/schedule/gpu/multiplier.h"

#include <algorithm>

#include "passes/schedule/gpu/warp.h"
#include "passes/schedule/reduction.h"

namespace ingot::gpu {
namespace {

/// A thread's i-th row or column. Neighbouring threads read neighbouring chunks of shared memory,
/// which for a k-major tile are neighbouring lines.
Index position_of(int i, int count, const Index& unit, int units, bool k_major) {
  const int run = k_major ? 1 : std::min(count, 4);
  return (unit + int64_t{i / run} * units) * run + i % run;
}

/// `mma` ignores the low 13 bits of a tf32. Adding half of the last place first makes that a
/// rounding, without which the errors of a deep network would all have one sign.
Value round_for_tf32(Builder& b, Value bits) {
  const Value power = b.compute(Op::bit_and, {bits, b.literal({DType::u32, 0xff800000})});
  const Value value = b.bitcast(bits, DType::f32);
  return b.bitcast(
      b.compute(Op::fma, {b.bitcast(power, DType::f32), b.like(value, 0x1p-11), value}),
      DType::u32);
}

}  // namespace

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
                            const Meanwhile& meanwhile) const {
  if (product_.mma) return multiply_by_warp(std::move(sums), rows, columns, meanwhile);
  meanwhile(0, 1);
  return multiply_by_thread(std::move(sums), rows, columns);
}

Values Multiplier::multiply_by_warp(Values sums, const SharedTile& rows, const SharedTile& columns,
                                    const Meanwhile& meanwhile) const {
  const int depth = 2 * chunk_bytes / bytes(product_.dtype);
  const int count = tiling_.depth / (depth * tiling_.units_k);
  const auto load = [&](const Index& slice) {
    const Index k = (slice * tiling_.units_k + unit_k_) * depth;
    std::pair<Values, Values> both;
    for (int i = 0; i < tiling_.unit_m; i += 16) {
      std::ranges::copy(fragments(rows, unit_m_ * tiling_.unit_m + i, k, true),
                        std::back_inserter(both.first));
    }
    for (int j = 0; j < tiling_.unit_n; j += 16) {
      std::ranges::copy(fragments(columns, unit_n_ * tiling_.unit_n + j, k, false),
                        std::back_inserter(both.second));
    }
    return both;
  };
  const auto add = [&](const std::pair<Values, Values>& both, const Values& partial) {
    return multiply_fragments(w_, grid_, product_.dtype, both.first, both.second, partial,
                              scratch_);
  };
  if (w_.problem.target.gpu.mma == GpuTraits::Support::expanded) {
    for (int part = 0; part < count; ++part) meanwhile(part, count);
    return b_.loop(0, count, std::move(sums), [&](const Index& slice, const Values& partial) {
      return add(load(slice), partial);
    });
  }
  // The assembler moves no load across a copy, so the next fragments are asked for first.
  std::pair<Values, Values> next = load(0);
  for (int slice = 0; slice < count; ++slice) {
    const std::pair<Values, Values> current = next;
    if (slice + 1 < count) next = load(slice + 1);
    meanwhile(slice, count);
    sums = add(current, sums);
  }
  return sums;
}

/// Four 8 × 8 matrices: one fragment of A, whose matrices go down first, or two of B, whose
/// matrices go along k first.
Values Multiplier::fragments(const SharedTile& tile, const Index& outer, const Index& k,
                             bool is_left) const {
  const int chunk = chunk_bytes / bytes(product_.dtype);
  const auto line_of = [&](const Index& lane) {
    const Index line = lane % 8;
    const Index down = is_left ? lane / 8 % 2 : lane / 16;
    const Index along = is_left ? lane / 16 : lane / 8 % 2;
    return tile.at(b_, outer + down * 8 + (tile.k_major ? line : 0),
                   k + along * chunk + (tile.k_major ? 0 : line));
  };
  Values words = load_matrices(w_, grid_, line_of, !tile.k_major);
  if (product_.dtype == DType::f32) {
    for (Value& word : words) word = round_for_tf32(b_, word);
  }
  return words;
}

Values Multiplier::multiply_by_thread(Values sums, const SharedTile& rows,
                                      const SharedTile& columns) const {
  const auto body = [&](const Indices& at, Values partial) {
    const Index k = (at[0] * tiling_.units_k + unit_k_) * 4;
    const Values left = vectors(rows, tiling_.unit_m, unit_m_, tiling_.units_m, k);
    const Values right = vectors(columns, tiling_.unit_n, unit_n_, tiling_.units_n, k);
    for (int step = 0; step < 4; ++step) {
      for (int i = 0; i < tiling_.unit_m; ++i) {
        partial[i] = multiply_add(w_, b_.extract(left[step], i), right[step], partial[i]);
      }
    }
    return partial;
  };
  return loop_nest(b_, {tiling_.depth / (4 * tiling_.units_k)}, std::move(sums), 4, body);
}

Values Multiplier::vectors(const SharedTile& tile, int count, const Index& unit, int units,
                           const Index& k) const {
  const auto load = [&](int i, int step, int lanes) {
    const Index outer = position_of(i, count, unit, units, tile.k_major);
    return b_.load({product_.dtype, lanes}, tile.at(b_, outer, k + step), 4 * lanes);
  };
  Values lines;
  for (int i = 0; tile.k_major && i < count; ++i) lines.push_back(load(i, 0, 4));
  const int run = tile.k_major ? 1 : std::min(count, 4);
  Values result;
  for (int step = 0; step < 4; ++step) {
    Values parts;
    for (int i = 0; i < count; i += run) {
      parts.push_back(tile.k_major ? b_.extract(lines[i], step) : load(i, step, run));
    }
    result.push_back(b_.join(parts));
  }
  return result;
}

void Multiplier::spill(const Values& sums, Value memory) const {
  const auto store = [&](const Index& m, const Index& n, Value value) {
    const Index offset = (unit_k_ * tiling_.m() + m) * tiling_.sums_pitch() + n * 4;
    b_.store(b_.advance(memory, offset), value, 4 * b_.type(value).lanes);
  };
  if (product_.mma) {
    const Index lane = grid_.thread() % warp_threads;
    const Index m = unit_m_ * tiling_.unit_m + lane / 4;
    const Index n = unit_n_ * tiling_.unit_n + lane % 4 * 2;
    const int64_t across = tiling_.unit_n / 8;
    for (int64_t i = 0; i < std::ssize(sums); i += 2) {
      store(m + (i / 4 / across * 16) + (i % 4 * 4), n + (i / 4 % across * 8),
            b_.join({sums[i], sums[i + 1]}));
    }
    return;
  }
  const bool k_major = product_.columns.k_major;
  const int run = k_major ? 1 : std::min(tiling_.unit_n, 4);
  for (int i = 0; i < tiling_.unit_m; ++i) {
    const Index m = position_of(i, tiling_.unit_m, unit_m_, tiling_.units_m, product_.rows.k_major);
    for (int j = 0; j < tiling_.unit_n; j += run) {
      store(m, position_of(j, tiling_.unit_n, unit_n_, tiling_.units_n, k_major),
            b_.extract(sums[i], j, run));
    }
  }
}

}  // namespace ingot::gpu
