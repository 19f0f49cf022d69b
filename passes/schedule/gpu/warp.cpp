#include "passes/schedule/gpu/warp.h"

#include <algorithm>

#include "passes/schedule/writer/reduction.h"

namespace ingot::gpu {
namespace {

/// Calls `body` with the first word of each fragment of a pair, and the pair's first sum.
void for_each_pair(int64_t left_words, int64_t right_words,
                   const std::function<void(int, int, int)>& body) {
  int sum = 0;
  for (int i = 0; i < left_words; i += 4) {
    for (int j = 0; j < right_words; j += 2, sum += 4) body(i, j, sum);
  }
}

/// The four lanes of group g hold rows g and g + 8 of a left fragment, and column g of a right one.
/// Lane t of that group sums columns 2 t and 2 t + 1 of those rows.
Values expanded_mma(KernelWriter& writer, Grid& grid, instruction::Mma types, const Values& left,
                    const Values& right, Values sums, Value scratch, int steps) {
  Builder& b = writer.b;
  const Index& thread = grid.thread();
  const DType accumulator = b.type(sums[0]).element;
  Values words = left;
  words.insert(words.end(), right.begin(), right.end());
  const auto cell = [&](int64_t word, const Index& owner) {
    return b.advance(scratch, (owner + word * grid.threads()) * 4);
  };
  for (int64_t i = 0; i < std::ssize(words); ++i) {
    const Value kept = b.literal({DType::u32, types.left == DType::f32 ? 0xffffe000 : 0xffffffff});
    b.store(cell(i, thread), b.compute(Op::bit_and, {words[i], kept}));
  }
  grid.barrier();

  const int64_t left_words = std::ssize(left) / steps;
  const int64_t right_words = std::ssize(right) / steps;
  const int lanes = 4 / bytes(types.left);
  const Index rows = thread / 4 * 4;
  const Index columns = thread / warp_threads * warp_threads + thread % 4 * 8;
  sums = b.loop(0, int64_t{8} * steps, std::move(sums), [&](const Index& trip, Values partial) {
    const Index lane = trip % 4;
    const Index half = trip / 4 % 2;  // of k
    const Index step = trip / 8;
    const auto load = [&](DType dtype, const Index& word, const Index& owner) {
      const Value pointer = cell(0, owner + lane + word * grid.threads());
      return writer.convert(b.load({dtype, lanes}, pointer, 4), accumulator);
    };
    for_each_pair(left_words, right_words, [&](int i, int j, int first) {
      for (int sum = 0; sum < 4; ++sum) {
        const Value row = load(types.left, step * left_words + half * 2 + i + sum / 2, rows);
        const Value column = load(types.right, step * right_words + half + std::ssize(left) + j,
                                  columns + int64_t{sum % 2} * 4);
        Value& total = partial[first + sum];
        for (int k = 0; k < lanes; ++k) {
          total = multiply_add(writer, b.extract(row, k), b.extract(column, k), total);
        }
      }
    });
    return partial;
  });
  grid.barrier();
  return sums;
}

bool is_native(const GpuTraits& gpu) { return gpu.mma == GpuTraits::Support::native; }

/// Lane 8 i + j of the warp names line j of matrix i.
Values load_matrices(KernelWriter& writer, const Grid& grid,
                     const std::function<Value(const Index& lane)>& line_of, bool transpose) {
  Builder& b = writer.b;
  const Index lane = grid.thread() % warp_threads;
  if (is_native(writer.problem.target.gpu)) {
    return b.emit(instruction::LoadMatrix{transpose}, {line_of(lane)},
                  std::vector(4, Type{DType::u32}));
  }
  Values words;
  for (int64_t first = 0; first < warp_threads; first += 8) {
    const auto half = [&](int i) {
      const Index line = transpose ? lane % 4 * 2 + i : lane / 4;
      const Index element = transpose ? lane / 4 : lane % 4 * 2 + i;
      return b.load({DType::u16}, b.advance(line_of(line + first), element * 2));
    };
    const Value low = half(0);
    words.push_back(b.bitcast(b.join({low, half(1)}), DType::u32));
  }
  return words;
}

}  // namespace

void synchronise_warp(KernelWriter& writer, Grid& grid) {
  if (!is_native(writer.problem.target.gpu)) return grid.barrier();
  writer.b.emit(instruction::NamedBarrier{warp_threads});
}

void copy_to_shared(KernelWriter& writer, Value to, Value from, Type type, Value present) {
  Builder& b = writer.b;
  const int size = bytes(type.element) * type.lanes;
  if (!writer.problem.target.gpu.async_copy)
    return b.store(to, b.load(type, from, size, present), size);
  b.emit(instruction::AsyncCopy{size}, present ? Values{to, from, present} : Values{to, from});
}

/// `mma` ignores the low 13 bits. Adding half of the last place first makes that a rounding,
/// without which the errors of a deep network would all have one sign.
Value round_for_tf32(Builder& b, Value word) {
  const Value power =
      b.compute(Op::bit_and, {b.bitcast(word, DType::u32), b.literal({DType::u32, 0xff800000})});
  const Value value = b.bitcast(word, DType::f32);
  return b.bitcast(
      b.compute(Op::fma, {b.bitcast(power, DType::f32), b.like(value, 0x1p-11), value}),
      DType::u32);
}

Values load_fragments(KernelWriter& writer, const Grid& grid, const SharedTile& tile,
                      const Index& outer, const Index& k, bool is_left) {
  const bool k_major = tile.ring.k_major;
  const int chunk = chunk_bytes / tile.ring.element_bytes;
  // A left fragment's matrices go down first, and the right ones' go along k first.
  const auto line_of = [&](const Index& lane) {
    const Index line = lane % 8;
    const Index down = is_left ? lane / 8 % 2 : lane / 16;
    const Index along = is_left ? lane / 16 : lane / 8 % 2;
    return tile.at(writer.b, outer + down * 8 + (k_major ? line : 0),
                   k + along * chunk + (k_major ? 0 : line));
  };
  Values words = load_matrices(writer, grid, line_of, !k_major);
  if (tile.ring.element_bytes == 4) {
    for (Value& word : words) word = round_for_tf32(writer.b, word);
  }
  return words;
}

int64_t mma_scratch_bytes(const GpuTraits& gpu, int64_t threads, int m, int n) {
  return is_native(gpu) ? 0 : threads * (m + n);
}

Values multiply_fragments(KernelWriter& writer, Grid& grid, instruction::Mma types,
                          const Values& left, const Values& right, Values sums, Value scratch,
                          int steps) {
  if (!is_native(writer.problem.target.gpu)) {
    return expanded_mma(writer, grid, types, left, right, std::move(sums), scratch, steps);
  }
  Builder& b = writer.b;
  const std::vector results(4, b.type(sums[0]));
  const int64_t left_words = std::ssize(left) / steps;
  const int64_t right_words = std::ssize(right) / steps;
  for (int step = 0; step < steps; ++step) {
    for_each_pair(left_words, right_words, [&](int i, int j, int first) {
      Values operands;
      std::copy_n(left.begin() + (step * left_words) + i, 4, std::back_inserter(operands));
      std::copy_n(right.begin() + (step * right_words) + j, 2, std::back_inserter(operands));
      std::copy_n(sums.begin() + first, 4, std::back_inserter(operands));
      std::ranges::copy(b.emit(types, operands, results), sums.begin() + first);
    });
  }
  return sums;
}

}  // namespace ingot::gpu
