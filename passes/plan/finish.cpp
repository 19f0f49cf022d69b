#include "passes/plan/finish.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "ir/error.h"
#include "passes/memory/arena.h"
#include "passes/memory/images.h"
#include "passes/plan/overlap.h"

namespace ingot {
namespace {

/// Finds when each buffer is alive, and where in the arena it can then lie.
class ArenaPlanner {
 public:
  ArenaPlanner(const std::vector<DraftStep>& steps, std::vector<Buffer>& buffers)
      : steps_(steps), buffers_(buffers) {}

  /// An input is alive from before the first step, and an output until after the last.
  void add_ports() {
    const int end = static_cast<int>(steps_.size());
    for (int id = 0; id < std::ssize(buffers_); ++id) {
      const Region& region = buffers_[id].region;
      if (region.space != Space::input && region.space != Space::output) continue;
      const int time = region.space == Space::input ? -1 : end;
      numbers_.emplace(id, allocations_.size());
      allocations_.push_back({.bytes = region.bytes, .first = time, .last = time, .is_port = true});
    }
  }

  void find_lifetimes(Space space = Space::arena) {
    for (int time = 0; time < std::ssize(steps_); ++time) {
      for (const int id : steps_[time].buffers) {
        const Region& region = buffers_[id].region;
        if (region.space == space && numbers_.emplace(id, allocations_.size()).second)
          allocations_.push_back({region.bytes, time, time});
        if (!numbers_.contains(id)) continue;
        Allocation& a = allocations_[numbers_[id]];
        a.first = std::min(a.first, time);
        a.last = std::max(a.last, time);
      }
    }
    // What enters a repeat is needed on every trip.
    for (int time = 0; time < std::ssize(steps_); ++time) {
      const auto* repeat = std::get_if<Repeat>(&steps_[time].step);
      for (size_t i = 0; repeat && i < allocations_.size(); ++i) {
        Allocation& a = allocations_[i];
        if (a.first > time || a.last < time || a.last > time + repeat->length) continue;
        a.last = time + repeat->length;
        outlive_last_step_.insert(i);
      }
    }
  }

  std::map<int, Allocation> lifetimes_by_buffer() const {
    std::map<int, Allocation> lifetimes;
    for (const auto& [id, number] : numbers_) lifetimes[id] = allocations_[number];
    return lifetimes;
  }

  /// Lets each buffer that a launch is the first to touch overlap those that it is the last to.
  void allow_overlaps(const Variant& variant) {
    std::map<int, std::vector<Lead>> leads;  // of each kernel
    for (int time = 0; time < std::ssize(steps_); ++time) {
      const auto* launch = std::get_if<Launch>(&steps_[time].step);
      if (!launch) continue;
      const auto [known, is_new] = leads.try_emplace(launch->kernel);
      if (is_new) known->second = find_leads(variant.kernels[launch->kernel]);
      for (const Lead& lead : known->second) {
        const auto written = numbers_.find(steps_[time].buffers[lead.written]);
        const auto read = numbers_.find(steps_[time].buffers[lead.read]);
        if (written == numbers_.end() || read == numbers_.end()) continue;
        Allocation& result = allocations_[written->second];
        const Allocation& operand = allocations_[read->second];
        if (result.first == time && operand.last == time && !(result.is_port && operand.is_port) &&
            !outlive_last_step_.contains(read->second)) {
          result.leads[read->second] = lead.bytes;
        }
      }
    }
  }

  /// A plan without steps.
  Plan place(const PlanRules& rules) {
    Plan plan{.arena_bytes = pack_arena(allocations_, rules.alignment, rules.saves_memory)};
    for (const auto& [id, number] : numbers_) {
      const Allocation& a = allocations_[number];
      (a.is_port ? plan.port_offsets.emplace_back() : buffers_[id].region.offset) = a.offset;
    }
    return plan;
  }

 private:
  const std::vector<DraftStep>& steps_;
  std::vector<Buffer>& buffers_;
  std::map<int, size_t> numbers_;  // of each buffer's allocation
  std::vector<Allocation> allocations_;
  std::set<size_t> outlive_last_step_;
};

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

void verify_symbols(const std::vector<DraftStep>& steps, const std::vector<Buffer>& buffers,
                    const Variant& variant) {
  std::set<int> written;
  for (const DraftStep& step : steps) {
    const auto* launch = std::get_if<Launch>(&step.step);
    for (size_t i = 0; launch && i < step.buffers.size(); ++i) {
      const Parameter& parameter = variant.kernels[launch->kernel].parameters[i];
      if (!buffers[step.buffers[i]].symbol) continue;
      expect(!parameter.reads || written.contains(step.buffers[i]),
             "a symbol is defined before a kernel loads it");
      if (parameter.writes) written.insert(step.buffers[i]);
    }
  }
}

}  // namespace

Plan finish_plan(std::vector<DraftStep> steps, std::vector<Buffer> buffers, Variant& variant,
                 const PlanRules& rules, int64_t& state_bytes, bool io_in_arena) {
  verify_symbols(steps, buffers, variant);
  ArenaPlanner arena(steps, buffers);
  if (rules.saves_memory && io_in_arena) arena.add_ports();
  arena.find_lifetimes();
  if (rules.saves_memory) arena.allow_overlaps(variant);
  Plan plan = arena.place(rules);
  ArenaPlanner images(steps, buffers);
  images.find_lifetimes(Space::image);
  pool_images(images.lifetimes_by_buffer(), buffers, variant);
  for (DraftStep& draft : steps) {
    std::vector<Region> regions;
    for (const int id : draft.buffers) {
      Region& region = buffers[id].region;
      if (std::optional<PackedConstant>& constant = buffers[id].constant) {
        region.index = static_cast<int>(variant.constants.size());
        variant.constants.push_back(*std::exchange(constant, std::nullopt));
      } else if (region.space == Space::state && region.offset < 0) {
        region.offset = round_up(state_bytes, rules.alignment);
        state_bytes = region.offset + region.bytes;
      }
      regions.push_back(region);
    }
    if (auto* launch = std::get_if<Launch>(&draft.step)) {
      launch->arguments = std::move(regions);
      // The regions do not show what shares memory with the caller's tensors.
      launch->barrier = !plan.port_offsets.empty();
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
