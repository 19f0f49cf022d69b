#include "aot/tools/run/peaks.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <barrier>
#include <cstring>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "aot/session/timing.h"
#include "ir/error.h"

namespace ingot {
namespace {

/// Enough independent sums to hide an operation's latency, and few enough for 16 registers.
constexpr int chains = 12;
constexpr int streams = 4;  // a processor fetches ahead further along several

template <class Vector>
[[gnu::always_inline]] inline double multiply_add(int64_t iterations) {
  volatile float opaque = 0.5F;
  const Vector factor = Vector{} + opaque;
  std::array<Vector, chains> sums;
  for (Vector& sum : sums) sum = Vector{} + opaque;
  for (int64_t i = 0; i < iterations; ++i) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = (sum * factor) + factor;
  }
  for (const Vector& sum : sums) {
    for (size_t lane = 0; lane < sizeof(Vector) / 4; ++lane) opaque = sum[lane];
  }
  return static_cast<double>(iterations) * chains * sizeof(Vector) / 2;
}

template <class Vector>
[[gnu::always_inline]] inline void read(const std::byte* bytes, size_t size) {
  const auto* vectors = reinterpret_cast<const volatile Vector*>(bytes);
  const size_t length = size / sizeof(Vector) / streams;
  for (size_t i = 0; i < length; ++i) {
#pragma GCC unroll 4
    for (size_t stream = 0; stream < streams; ++stream) [[maybe_unused]]
      const Vector value = vectors[(stream * length) + i];
  }
}

struct Loops {
  double (*multiply_add)(int64_t iterations);  // gives the operations done
  void (*read)(const std::byte* bytes, size_t size);
};

using Vector128 = float __attribute__((vector_size(16)));

#ifdef __x86_64__
using Vector256 = float __attribute__((vector_size(32)));
using Vector512 = float __attribute__((vector_size(64)));

[[gnu::target("avx,fma")]] double multiply_add_256(int64_t n) { return multiply_add<Vector256>(n); }
[[gnu::target("avx512f")]] double multiply_add_512(int64_t n) { return multiply_add<Vector512>(n); }
[[gnu::target("avx")]] void read_256(const std::byte* at, size_t n) { read<Vector256>(at, n); }
[[gnu::target("avx512f")]] void read_512(const std::byte* at, size_t n) { read<Vector512>(at, n); }
#endif

Loops widest_loops() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return {multiply_add_512, read_512};
  if (__builtin_cpu_supports("fma")) return {multiply_add_256, read_256};
#endif
  return {multiply_add<Vector128>, read<Vector128>};
}

/// The best of several rounds, in billions a second, of what all threads together say they did.
double best_rate(int threads, const std::function<double(int thread)>& work) {
  constexpr int rounds = 8;
  std::vector<double> amounts(threads);
  std::barrier together(threads);
  double best = 0;
  const auto run = [&](int thread) {
    for (int round = 0; round < rounds; ++round) {
      const Stopwatch watch;
      together.arrive_and_wait();
      amounts[thread] = work(thread);
      together.arrive_and_wait();
      if (thread == 0) best = std::max(best, amounts[0] * threads / watch.milliseconds() / 1e6);
    }
  };
  std::vector<std::jthread> others;
  for (int thread = 1; thread < threads; ++thread) others.emplace_back(run, thread);
  run(0);
  return best;
}

}  // namespace

std::shared_ptr<void> map_huge_pages(size_t bytes) {
  constexpr size_t page = size_t{2} << 20;
  const size_t size = bytes + (2 * page);  // so that whole pages cover both ends
  void* mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) fail("measuring the memory's speed needs {} MiB", size >> 20);
  std::shared_ptr<void> owner(mapped, [size](void* memory) { munmap(memory, size); });
#ifdef MADV_HUGEPAGE
  madvise(mapped, size, MADV_HUGEPAGE);
#endif
  size_t room = size;
  return {std::move(owner), std::align(page, bytes, mapped, room)};
}

Peaks measure_peaks(int threads, size_t memory_bytes) {
  constexpr size_t cached = size_t{128} << 10;
  const size_t share = std::max(memory_bytes / threads / cached, size_t{1}) * cached;
  const std::shared_ptr<void> pages = map_huge_pages(share * threads);
  void* mapped = pages.get();
  std::memset(mapped, 1, share * threads);

  const Loops loops = widest_loops();
  const auto reading = [&](size_t bytes, int times) {
    return best_rate(threads, [&](int thread) {
      for (int i = 0; i < times; ++i)
        loops.read(static_cast<std::byte*>(mapped) + (thread * share), bytes);
      return static_cast<double>(bytes) * times;
    });
  };
  return {best_rate(threads, [&](int) { return loops.multiply_add(2'000'000); }),
          reading(cached, 2048), reading(share, 1)};
}

}  // namespace ingot
