#include "aot/tools/probe/caches.h"

#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "aot/tools/probe/steps.h"

namespace ingot::probe {
namespace {

constexpr int64_t word_bytes = sizeof(uint32_t);
constexpr int64_t spacing = 64;  // of a chain's links, so that it touches every line of that size
constexpr int64_t pair_block = 1024;

/// The first word of each block, in a random order.
Chain through_blocks(int64_t bytes, int64_t block, std::mt19937& random) {
  Chain chain{static_cast<size_t>(bytes / word_bytes), {}};
  for (int64_t at = 0; at + block <= bytes; at += block) chain.order.push_back(at / word_bytes);
  std::ranges::shuffle(chain.order, random);
  return chain;
}

/// Two words of each block, whose addresses differ in one bit. The second load hits if that bit is
/// within a line. It may lie before or after the first, so a prefetcher has no direction to learn.
Chain through_pairs(int64_t bytes, int64_t distance, std::mt19937& random) {
  const Chain blocks = through_blocks(bytes, pair_block, random);
  Chain chain{blocks.words, {}};
  for (const uint32_t block : blocks.order) {
    const uint32_t first = block + (random() % (pair_block / word_bytes));
    chain.order.push_back(first);
    chain.order.push_back(first ^ (distance / word_bytes));
  }
  return chain;
}

std::string level_key(size_t level, const char* unit) {
  return fmt::format("l{}_{}", level + 1, unit);
}

/// Steps are levels only as long as none is missing: after a rise that was no clear step, nobody
/// can say which cache the next one belongs to.
std::vector<Step> levels_of(const Curve& curve, double least_ratio) {
  std::vector<Step> levels;
  double reached = std::ranges::min(curve.times);
  for (const Step& step : find_steps(curve.times, least_ratio)) {
    if (step.low > reached * 2) break;
    levels.push_back(step);
    reached = step.high;
  }
  return levels;
}

Curve probe_sizes(const Memory& memory, std::vector<Figure>& figures) {
  Curve curve{.name = "caches",
              .title = "Cache sizes",
              .x_label = "bytes that a chain of loads runs through",
              .y_label = "ns a load",
              .x_is_bytes = true,
              .xs = ladder(512, memory.bytes, 4)};
  std::mt19937 random;
  const auto time = [&](int64_t bytes) {
    return memory.latency(through_blocks(bytes, spacing, random));
  };
  for (int pass = 0; pass < memory.passes; ++pass) {
    curve.measure(1, time);
    curve.measure(memory.short_passes, time, 4 << 20);
  }
  const std::vector<Step> levels = levels_of(curve, memory.least_ratio);
  const std::vector<int64_t>& reported = memory.reported_levels;
  for (size_t i = 0; i < std::max(levels.size(), reported.size()); ++i) {
    figures.push_back({level_key(i, "bytes"), {}, i < reported.size() ? reported[i] : 0});
    if (i >= levels.size()) continue;
    curve.marks.push_back({figures.back().key, curve.xs[levels[i].edge]});
    figures.back().value = curve.marks.back().at;
    figures.push_back({level_key(i, "ns"), levels[i].low});
  }
  return curve;
}

/// The pairs overflow the first cache but, if possible, not the second: further out, the line
/// beside a missing one is often fetched with it.
Curve probe_line(const Memory& memory, int64_t first_cache, std::vector<Figure>& figures) {
  Curve curve{.name = "line",
              .title = "Cache line",
              .x_label = "distance between the two loads of a pair",
              .y_label = "ns a load",
              .x_is_bytes = true,
              .xs = ladder(word_bytes, pair_block / 2, 1)};
  const int64_t bytes = std::min(3 * first_cache / spacing * pair_block, memory.bytes);
  std::mt19937 random;
  curve.measure(4 * memory.passes, [&](int64_t distance) {
    return memory.latency(through_pairs(bytes, distance, random));
  });
  const std::vector<Step> steps = find_steps(curve.times, 1.2);
  if (!steps.empty()) curve.marks.push_back({"line_bytes", curve.xs[steps[0].edge + 1]});
  figures.push_back({"line_bytes", curve.marked("line_bytes"), memory.reported_line});
  return curve;
}

}  // namespace

void Chain::link(std::span<uint32_t> array) const {
  for (size_t i = 1; i < order.size(); ++i) array[order[i - 1]] = order[i];
  array[order.back()] = order.front();
}

void probe_caches(const Memory& memory, Findings& findings) {
  findings.curves.push_back(probe_sizes(memory, findings.figures));
  const int64_t first_cache = findings.curves.back().marked("l1_bytes").value_or(64 << 10);
  findings.curves.push_back(probe_line(memory, first_cache, findings.figures));
}

}  // namespace ingot::probe
