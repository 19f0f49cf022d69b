// Memory, vectors and control flow, run on each back end.
#include <doctest/doctest.h>

#include <algorithm>

#include "tests/emitters/device.h"

namespace ingot::test {
namespace {

namespace in = instruction;
using Kind = in::Builtin::Kind;
using Integers = std::vector<int32_t>;

/// One for each way of translating vectors and masks.
std::vector<Target> targets() {
  std::vector<Target> all;
  for (const char* name : {"cpu:x86-64-v2", "cpu:x86-64-v3", "cpu:x86-64-v4", "cpu:aarch64",
                           "cpu:riscv64", "cpu:armv7-a", "cpu:cortex-m55", "ptx:sm_80", "opencl"}) {
    all.push_back(find_target(name));
  }
  return all;
}

Value integer(Builder& b, int value) { return b.literal(Scalar::of_integer(DType::i32, value)); }

/// Runs a kernel that rewrites one buffer of integers.
void check_kernel(const Target& target, const Kernel& kernel, const Integers& before,
                  const Integers& after) {
  CAPTURE(target.name);
  const Device device = load({kernel}, target);
  if (!device) return;
  std::vector<Bytes> buffers{to_bytes(before)};
  device(0, buffers);
  CHECK(from_bytes<int32_t>(buffers[0]) == after);
}

struct Move {
  Type type;
  int alignment;
  int mask_lanes;  // 0 for no mask

  bool is_on(int tile, int lane) const {
    return mask_lanes == 0 || (mask_lanes == 1 ? tile == 1 : lane < (tile * type.lanes) - 1);
  }
};

constexpr int row_bytes = 256;

std::vector<Move> moves() {
  std::vector<Move> all;
  for (const DType dtype : {DType::boolean, DType::f8e5m2, DType::f16, DType::f32, DType::i64}) {
    for (const auto& [lanes, alignment] : {std::pair{1, 0}, {7, 16}, {8, 0}, {16, 16}}) {
      for (const int mask_lanes : {0, 1, lanes})
        all.push_back({{dtype, lanes}, alignment, mask_lanes});
    }
  }
  return all;
}

/// For each move and each of two tiles: a row with a masked load, and a row with a masked store.
Kernel moving_kernel(const Target& target) {
  return for_each(target, 2, [&](Builder& b, const Index& tile) {
    const Value from = b.parameter();
    Value to = b.advance(b.parameter(), tile * 2 * row_bytes);
    for (const auto& [type, alignment, mask_lanes] : moves()) {
      const Index guard =
          mask_lanes == 1 ? tile - 1 : (tile * type.lanes) - 2 - Builder::lane(type.lanes);
      const Value mask = mask_lanes == 0 ? Value{} : b.holds({&guard, 1}, mask_lanes);
      // Where all of the mask is off, the addresses are far from any buffer.
      const Index stray = mask_lanes == 0 ? 0 : (1 - tile) * (1 << 30);
      b.store(to, b.load(type, b.advance(from, stray), alignment, mask), alignment);
      b.store(b.advance(to, stray + row_bytes), b.load(type, from, alignment), alignment, mask);
      to = b.advance(to, 4 * row_bytes);
    }
  });
}

TEST_CASE("masked lanes touch no memory, and load as zero") {
  Bytes source(row_bytes);
  for (int i = 0; i < row_bytes; ++i) source[i] = static_cast<std::byte>(i % 5 == 4 ? 0 : i + 1);
  constexpr std::byte untouched{0xee};
  Bytes wanted;
  for (const Move& move : moves()) {
    const int size = bytes(move.type.element);
    for (int row = 0; row < 4; ++row) {
      Bytes contents(row_bytes, untouched);
      for (int i = 0; i < size * move.type.lanes; ++i) {
        const bool is_true = move.type.element == DType::boolean && source[i] != std::byte{0};
        const std::byte off = row % 2 == 0 ? std::byte{0} : untouched;
        contents[i] = !move.is_on(row / 2, i / size) ? off : is_true ? std::byte{1} : source[i];
      }
      wanted.insert(wanted.end(), contents.begin(), contents.end());
    }
  }
  for (const Target& target : targets()) {
    CAPTURE(target.name);
    const Device device = load({moving_kernel(target)}, target);
    if (!device) continue;
    std::vector<Bytes> buffers{source, Bytes(wanted.size(), untouched)};
    device(0, buffers);
    CHECK(std::ranges::mismatch(buffers[1], wanted).in2 - wanted.begin() == wanted.size());
  }
}

TEST_CASE("loops carry values at once and may not run, and branches yield") {
  for (const Target& target : targets()) {
    const Kernel kernel = for_each(target, 4, [&](Builder& b, const Index& tile) {
      const Value place = b.advance(b.parameter(), tile * 8);
      const Index trips = b.bind(b.load({DType::i32}, place), -10, 10);
      const Values pair =
          b.loop(0, trips, {integer(b, 0), integer(b, 1)}, [&](const Index&, const Values& x) {
            return Values{b.compute(Op::add, {x[0], x[1]}), x[0]};
          });
      const Index is_last = tile - 3;
      const Values chosen = b.branch(
          b.holds({&is_last, 1}), [&] { return Values{b.builtin(Kind::counter)}; },
          [&] { return Values{pair[1]}; });
      b.emit(in::Prefetch{1}, {b.advance(place, 1 << 20)});
      b.store(place, b.join({pair[0], chosen[0]}));
    });
    check_kernel(target, kernel, {-3, 0, 1, 0, 10, 0, 7, 0},
                 {0, 1, 1, 0, 55, 34, 13, counter_value});
  }
}

TEST_CASE("swizzles pick from any operands, and bitcasts regroup bytes") {
  for (const Target& target : targets()) {
    const Kernel kernel = for_each(target, 1, [&](Builder& b, const Index&) {
      const Value place = b.parameter();
      const Value x = b.load({DType::i32, 4}, place);
      const Value y = b.load({DType::i32, 3}, b.advance(place, 16));
      const Value mixed = b.swizzle({x, integer(b, -1), y}, {7, 4, 0, 5, 0});
      const Value pair = b.swizzle({x, b.compute(Op::negate, {x})}, {5, 2});
      const Value reversed = b.swizzle({b.bitcast(b.extract(x, 1), DType::u8)}, {3, 2, 1, 0});
      const Value wide = b.bitcast(pair, DType::i64);
      const Value doubled = b.bitcast(b.compute(Op::add, {wide, wide}), DType::i32);
      b.store(place, b.join({mixed, doubled, b.bitcast(reversed, DType::i32)}));
    });
    check_kernel(target, kernel, {1, 2, 3, 4, 5, 6, 7, 8}, {7, -1, 1, 5, 1, -4, 7, 2 << 24});
  }
}

/// Two blocks of one warp. `body` is given the buffer, and the positions in the grid and the block.
Kernel warp_kernel(const Target& target,
                   const std::function<void(Builder&, Value, const Index&, const Index&)>& body) {
  return for_each(target, 2, [&](Builder& b, const Index& block) {
    b.kernel().block[0] = 32;
    b.kernel().shared_bytes = 512;
    body(b, b.parameter(), block, b.bind(b.builtin(Kind::thread), 0, 31));
  });
}

Integers generate(int count, const std::function<int(int)>& element) {
  Integers result;
  for (int i = 0; i < count; ++i) result.push_back(element(i));
  return result;
}

TEST_CASE("threads meet in shared memory, and add atomically") {
  for (const Target& target : {find_target("opencl"), find_target("ptx:sm_75")}) {
    const Kernel kernel =
        warp_kernel(target, [](Builder& b, Value data, const Index& block, const Index& thread) {
          const Value shared = b.builtin(Kind::shared);
          const Value place = b.advance(data, ((block * 32) + thread) * 4);
          b.store(b.advance(shared, thread * 4), b.load({DType::i32}, place));
          b.emit(in::Barrier{});
          b.store(place, b.load({DType::i32}, b.advance(shared, (31 - thread) * 4)));
          b.emit(in::AtomicAdd{}, {b.advance(data, 256), integer(b, 2)}, {{DType::i32}});
        });
    check_kernel(target, kernel, generate(65, std::identity()),
                 generate(65, [](int i) { return i < 64 ? i ^ 31 : 192; }));
  }
}

TEST_CASE("a warp copies, loads and multiplies matrices") {
  const Target target = find_target("ptx:sm_80");
  const Kernel kernel =
      warp_kernel(target, [](Builder& b, Value data, const Index& block, const Index& thread) {
        const Value row = b.advance(b.builtin(Kind::shared), thread * 16);
        const Value place = b.advance(data, ((block * 32) + thread) * 16);
        const Index is_first = -block;
        b.emit(in::AsyncCopy{16}, {row, place, b.holds({&is_first, 1})});
        b.emit(in::AsyncCommit{});
        b.emit(in::AsyncWait{0});
        b.emit(in::Barrier{});
        Values operands = b.emit(in::LoadMatrix{false}, {row}, std::vector<Type>(4, {DType::u32}));
        operands.insert(operands.end(), {operands[0], operands[1]});
        const Value neighbour = b.emit(in::ShuffleXor{1}, {b.value(thread)}, {{DType::i32}})[0];
        operands.insert(operands.end(), 4, b.convert(neighbour, DType::f32));
        const Values sums = b.emit(in::Mma{DType::f16}, operands, std::vector<Type>(4));
        b.store(place, b.convert(b.join(sums), DType::i32), 16);
      });
  constexpr int32_t two_ones = 0x3c003c00;
  check_kernel(target, kernel, Integers(256, two_ones),
               generate(256, [](int i) { return ((i / 4 % 32) ^ 1) + (i < 128 ? 16 : 0); }));
}

}  // namespace
}  // namespace ingot::test
