#include "passes/plan/finish.h"

#include <algorithm>
#include <map>
#include <utility>

#include "passes/plan/arena.h"

namespace ingot {
namespace {

int64_t place_in_arena(const std::vector<DraftStep>& steps, std::vector<Buffer>& buffers,
                       int64_t alignment) {
  std::map<int, size_t> numbers;
  std::vector<Allocation> allocations;
  for (int time = 0; time < std::ssize(steps); ++time) {
    for (const int id : steps[time].buffers) {
      if (buffers[id].region.space != Space::arena) continue;
      const auto [entry, is_new] = numbers.emplace(id, allocations.size());
      if (is_new) allocations.push_back({buffers[id].region.bytes, time});
      allocations[entry->second].last = time;
    }
  }
  // What enters a repeat is needed on every trip.
  for (int time = 0; time < std::ssize(steps); ++time) {
    const auto* repeat = std::get_if<Repeat>(&steps[time].step);
    if (!repeat) continue;
    for (Allocation& a : allocations) {
      if (a.first <= time && a.last >= time) a.last = std::max(a.last, time + repeat->length);
    }
  }
  const int64_t size = pack_arena(allocations, alignment);
  for (const auto& [id, number] : numbers) buffers[id].region.offset = allocations[number].offset;
  return size;
}

bool overlap(const Region& a, const Region& b) {
  return a.space == b.space && a.index == b.index && a.offset < b.offset + b.bytes &&
         b.offset < a.offset + a.bytes;
}

bool conflict(const DraftStep& first, const DraftStep& second, const Variant& variant) {
  const auto& a = std::get<Launch>(first.step);
  const auto& b = std::get<Launch>(second.step);
  for (size_t i = 0; i < a.arguments.size(); ++i) {
    const Parameter& x = variant.kernels[a.kernel].parameters[i];
    for (size_t j = 0; j < b.arguments.size(); ++j) {
      const Parameter& y = variant.kernels[b.kernel].parameters[j];
      const bool side_by_side =
          first.fills && second.fills && first.buffers[i] == second.buffers[j];
      const bool ordered =
          (x.writes && y.reads) || (x.reads && y.writes) || (x.writes && y.writes && !side_by_side);
      if (ordered && overlap(a.arguments[i], b.arguments[j])) return true;
    }
  }
  return false;
}

/// For a run of launches with no fence between them. Each waits only for what it does not already
/// wait for through another.
void add_dependencies(std::span<DraftStep> run, int first_step, const Variant& variant) {
  const int count = static_cast<int>(run.size());
  std::vector<std::vector<uint64_t>> ancestors(count);
  int last_barrier = 0;
  for (int i = 0; i < count; ++i) {
    auto& launch = std::get<Launch>(run[i].step);
    std::vector<uint64_t>& own = ancestors[i];
    own.resize((i / 64) + 1);
    for (int j = i; j-- > 0;) {
      const uint64_t bit = uint64_t{1} << (j % 64);
      if ((own[j / 64] & bit) != 0 || !conflict(run[j], run[i], variant)) continue;
      launch.after.insert(launch.after.begin(), first_step + j);
      if (j >= last_barrier) launch.barrier = true;
      own[j / 64] |= bit;
      for (size_t word = 0; word < ancestors[j].size(); ++word) own[word] |= ancestors[j][word];
    }
    if (launch.barrier) last_barrier = i;
  }
}

void add_dependencies(std::vector<DraftStep>& steps, const Variant& variant) {
  std::vector<bool> fence_before(steps.size() + 1);
  fence_before.back() = true;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (const auto* repeat = std::get_if<Repeat>(&steps[i].step)) {
      fence_before[i] = fence_before[i + 1] = fence_before[i + 1 + repeat->length] = true;
    }
  }
  int begin = 0;
  for (int end = 1; end <= std::ssize(steps); ++end) {
    if (!fence_before[end]) continue;
    if (std::holds_alternative<Launch>(steps[begin].step)) {
      add_dependencies(std::span(steps).subspan(begin, end - begin), begin, variant);
    }
    begin = end;
  }
}

}  // namespace

int64_t buffer_alignment(const Target& target) { return target.is_gpu() ? 256 : 64; }

Plan finish_plan(std::vector<DraftStep> steps, std::vector<Buffer> buffers, Variant& variant,
                 int64_t& state_bytes) {
  const int64_t alignment = buffer_alignment(variant.target);
  Plan plan{.arena_bytes = place_in_arena(steps, buffers, alignment)};
  for (DraftStep& draft : steps) {
    std::vector<Region> regions;
    for (const int id : draft.buffers) {
      auto& [region, constant] = buffers[id];
      if (constant) {
        region.index = static_cast<int>(variant.constants.size());
        variant.constants.push_back(*std::exchange(constant, std::nullopt));
      } else if (region.space == Space::state && region.offset < 0) {
        region.offset = round_up(state_bytes, alignment);
        state_bytes = region.offset + region.bytes;
      }
      regions.push_back(region);
    }
    if (auto* launch = std::get_if<Launch>(&draft.step)) {
      launch->arguments = std::move(regions);
      plan.scratch_bytes =
          std::max(plan.scratch_bytes, variant.kernels[launch->kernel].scratch_bytes);
    } else if (!regions.empty() && regions[0].space == Space::arena) {
      std::get<Repeat>(draft.step).flag = regions[0].offset;
    }
  }
  add_dependencies(steps, variant);
  for (DraftStep& draft : steps) plan.steps.push_back(std::move(draft.step));
  return plan;
}

}  // namespace ingot
