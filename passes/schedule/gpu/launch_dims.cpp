#include "passes/schedule/gpu/launch_dims.h"

#include <algorithm>
#include <functional>
#include <optional>

namespace ingot::gpu {
namespace {

/// Joins neighbouring axes. The last ones stay apart if they can, and so need no division.
std::optional<Triple> merge(Dims axes, const Triple& limits) {
  std::erase(axes, 1);
  const std::span<const int64_t> all(axes);
  const size_t rank = all.size();
  for (size_t first = std::min<size_t>(1, rank); first <= rank; ++first) {
    for (size_t second = std::min<size_t>(1, rank - first); first + second <= rank; ++second) {
      const size_t rest = rank - first - second;
      const Triple sizes{element_count(all.last(first)), element_count(all.subspan(rest, second)),
                         element_count(all.first(rest))};
      if (std::ranges::equal(sizes, limits, std::less_equal{})) return sizes;
    }
  }
  return std::nullopt;
}

Dims divisors_downwards(int64_t number) {
  Dims divisors;
  for (int64_t small = 1; small * small <= number; ++small) {
    if (number % small == 0) divisors.insert(divisors.end(), {small, number / small});
  }
  std::ranges::sort(divisors, std::greater{});
  return divisors;
}

std::optional<Triple> factor(int64_t total, const Triple& limits) {
  const Dims divisors = divisors_downwards(total);
  for (const int64_t x : divisors) {
    if (x > limits[0]) continue;
    for (const int64_t y : divisors) {
      if (y <= limits[1] && (total / x) % y == 0 && total / x / y <= limits[2]) {
        return Triple{x, y, total / x / y};
      }
    }
  }
  return std::nullopt;
}

/// Takes as few steps along each slower axis as will do, and spreads the points evenly over them.
Folding pad(int64_t total, const Triple& limits) {
  Folding result;
  const int64_t rows = ceil_div(total, limits[0]);
  const int64_t planes = ceil_div(rows, limits[1]);
  result.trips = ceil_div(planes, limits[2]);
  result.sizes[2] = ceil_div(planes, result.trips);
  result.sizes[1] = ceil_div(rows, result.trips * result.sizes[2]);
  result.sizes[0] = ceil_div(total, result.trips * result.sizes[2] * result.sizes[1]);
  return result;
}

}  // namespace

Folding fold(const Dims& axes, const Triple& limits) {
  const int64_t total = element_count(axes);
  if (total == 0) return {.coordinates = Indices(axes.size()), .guards = {-1}};

  std::optional<Triple> exact = merge(axes, limits);
  if (!exact) exact = factor(total, limits);
  Folding result = exact ? Folding{.sizes = *exact} : pad(total, limits);

  Index position = axis(3, result.trips);
  for (int i = 2; i >= 0; --i) position = position * result.sizes[i] + axis(i, result.sizes[i]);
  add_guard(result.guards, total - 1 - position);
  result.coordinates = unflatten(min(position, total - 1), axes);
  return result;
}

int64_t max_threads(const LaunchLimits& limits) {
  const int64_t threads = std::min(limits.block[0], limits.block_threads);
  return limits.global[0] == 0 ? threads : std::min(threads, limits.global[0]);
}

Triple grid_limits(const LaunchLimits& limits, int64_t threads) {
  Triple result = limits.grid;
  for (int i = 0; i < 3; ++i) {
    if (limits.global[i] == 0) continue;
    result[i] = std::min(result[i], limits.global[i] / (i == 0 ? threads : 1));
  }
  return result;
}

}  // namespace ingot::gpu
