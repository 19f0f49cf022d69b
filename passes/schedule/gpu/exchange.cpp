#include "passes/schedule/gpu/exchange.h"

#include <algorithm>

namespace ingot::gpu {
namespace {

int size_of(const Type& type) { return bytes(type.element) * type.lanes; }

bool has_shuffles(const GpuTraits& gpu, int64_t threads) {
  return gpu.shuffles && threads % gpu.warp_size == 0;
}

}  // namespace

Values join_lanes(Builder& b, Values partial, int lanes, const Combine& combine) {
  for (int half = b.type(partial[0]).lanes / 2; half >= lanes; half /= 2) {
    Values low;
    Values high;
    for (const Value value : partial) {
      low.push_back(b.extract(value, 0, half));
      high.push_back(b.extract(value, half, half));
    }
    partial = combine(low, high);
  }
  return partial;
}

Exchange::Exchange(KernelWriter& writer, Grid& grid, int64_t count, int64_t stride)
    : w_(writer), grid_(grid), count_(count), stride_(stride) {}

bool Exchange::needs_memory(const GpuTraits& gpu, int64_t threads, int64_t count) {
  return count > (has_shuffles(gpu, threads) ? gpu.warp_size : 1);
}

Values Exchange::all_reduce(Values values, const Combine& combine) {
  const GpuTraits& gpu = w_.problem.target.gpu;
  const auto is_words = [&](Value value) { return bytes(w_.b.type(value).element) >= 4; };
  const bool shuffles = has_shuffles(gpu, grid_.threads()) && std::ranges::all_of(values, is_words);
  const int64_t end = count_ * stride_;
  int64_t stride = stride_;
  for (; shuffles && stride < std::min<int64_t>(end, gpu.warp_size); stride *= 2) {
    Values theirs;
    for (const Value value : values) theirs.push_back(shuffle(value, static_cast<int>(stride)));
    values = combine(values, theirs);
  }
  constexpr int64_t radix = 16;
  for (; stride < end; stride *= radix) {
    values = through_shared(values, std::min(radix, end / stride), stride, combine);
  }
  return values;
}

Value Exchange::shuffle(Value value, int mask) {
  Builder& b = w_.b;
  const Value words = b.bitcast(value, DType::u32);
  Values shuffled;
  for (int i = 0; i < b.type(words).lanes; ++i) {
    shuffled.push_back(
        b.emit(instruction::ShuffleXor{mask}, {b.extract(words, i)}, {{DType::u32}})[0]);
  }
  return b.bitcast(b.join(shuffled), b.type(value).element);
}

Values Exchange::through_shared(const Values& values, int64_t count, int64_t stride,
                                const Combine& combine) {
  Builder& b = w_.b;
  Dims starts{0};
  for (const Value value : values) {
    starts.push_back(starts.back() +
                     round_up(size_of(b.type(value)) * grid_.threads(), chunk_bytes));
  }
  if (starts.back() <= memory_bytes_) {
    grid_.barrier();
  } else {
    memory_bytes_ = starts.back();
    memory_ = grid_.allocate(memory_bytes_);
  }
  const auto cell = [&](size_t i, const Index& thread) {
    return b.advance(memory_, thread * size_of(b.type(values[i])) + starts[i]);
  };
  const auto alignment = [&](size_t i) {
    return std::min(chunk_bytes, size_of(b.type(values[i])));
  };

  const Index& thread = grid_.thread();
  for (size_t i = 0; i < values.size(); ++i) b.store(cell(i, thread), values[i], alignment(i));
  grid_.barrier();
  const Index first = thread / (count * stride) * (count * stride) + thread % stride;
  Values total;
  for (int64_t partner = 0; partner < count; ++partner) {
    Values theirs;
    for (size_t i = 0; i < values.size(); ++i) {
      theirs.push_back(b.load(b.type(values[i]), cell(i, first + partner * stride), alignment(i)));
    }
    total = partner == 0 ? theirs : combine(total, theirs);
  }
  return total;
}

Split::Split(KernelWriter& writer, Grid& grid, int64_t tiles, int64_t parts, int64_t part_bytes)
    : b_(writer.b),
      grid_(grid),
      parts_(parts),
      part_bytes_(part_bytes),
      workspace_(writer.workspace(tiles * parts * part_bytes)),
      counters_(writer.counters(tiles)),
      arrivals_(grid.allocate(shared_bytes)) {}

Value Split::part(const Index& tile, const Index& number) const {
  return b_.advance(workspace_, (tile * parts_ + number) * part_bytes_);
}

void Split::when_last(const Index& tile, const Index& count, const std::function<void()>& body) {
  const auto number = [&](int64_t n) { return b_.literal(Scalar::of_integer(DType::i32, n)); };
  const auto is_last = [&](Value before) {
    return b_.compute(Op::equal, {before, b_.value(count - 1)});
  };
  grid_.barrier();
  b_.when(b_.holds(Indices{-grid_.thread()}), [&] {
    const Value counter = b_.advance(counters_, tile * 4);
    const Value before = b_.emit(instruction::AtomicAdd{}, {counter, number(1)}, {{DType::i32}})[0];
    b_.store(arrivals_, before);
    b_.store(counter, number(0), 0, is_last(before));
  });
  grid_.barrier();
  b_.when(is_last(b_.load({DType::i32}, arrivals_)), body);
}

}  // namespace ingot::gpu
