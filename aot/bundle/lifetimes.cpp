#include "aot/bundle/lifetimes.h"

#include <algorithm>

#include "ir/program.h"

namespace ingot {
namespace {

class Tracker {
 public:
  void read(const Region& region, int launch, bool also_writes) {
    Open* open = find(region);
    // Nothing has written it: the caller's input, or else the kernel's own scratch memory.
    if (open == nullptr) open = &begin(region, also_writes ? launch : 0);
    open->is_read = true;
    lifetimes_[open->number].last = launch;
  }

  /// Several kernels may fill one buffer before any reads it.
  void write(const Region& region, int launch, bool also_reads) {
    const Open* open = find(region);
    const bool continues = open != nullptr && (also_reads || !open->is_read);
    const size_t number = continues ? open->number : begin(region, launch).number;
    lifetimes_[number].last = launch;
    std::erase_if(open_, [&](const Open& other) {
      const Lifetime& old = lifetimes_[other.number];
      return other.number != number && old.offset < region.offset + region.bytes &&
             region.offset < old.offset + old.bytes;
    });
  }

  /// What is never read, nor written over, is left for the caller.
  std::vector<Lifetime> finish(int last_launch) {
    for (const Open& open : open_) {
      if (!open.is_read) lifetimes_[open.number].last = last_launch;
    }
    return std::move(lifetimes_);
  }

 private:
  /// A buffer that nothing has written over yet.
  struct Open {
    size_t number;
    bool is_read = false;
  };

  Open* find(const Region& region) {
    const auto found = std::ranges::find_if(open_, [&](const Open& open) {
      const Lifetime& known = lifetimes_[open.number];
      return known.offset == region.offset && known.bytes == region.bytes;
    });
    return found == open_.end() ? nullptr : &*found;
  }

  Open& begin(const Region& region, int launch) {
    lifetimes_.push_back({region.offset, region.bytes, launch, launch});
    return open_.emplace_back(Open{lifetimes_.size() - 1});
  }

  std::vector<Lifetime> lifetimes_;
  std::vector<Open> open_;
};

void track(Tracker& tracker, const Launch& launch, int number, const Kernel& kernel) {
  for (const bool writing : {false, true}) {
    for (size_t i = 0; i < launch.arguments.size(); ++i) {
      const Region& region = launch.arguments[i];
      const Parameter& use = kernel.parameters.at(i);
      if (region.space != Space::arena || region.bytes == 0) continue;
      if (!writing && use.reads) tracker.read(region, number, use.writes);
      if (writing && use.writes) tracker.write(region, number, use.reads);
    }
  }
}

}  // namespace

std::vector<Lifetime> arena_lifetimes(const Plan& plan, const Variant& variant) {
  Tracker tracker;
  std::vector<int> launches_before{0};  // each step, and the end
  for (const Step& step : plan.steps) {
    const int number = launches_before.back();
    const auto* launch = std::get_if<Launch>(&step);
    if (launch != nullptr) track(tracker, *launch, number, variant.kernels.at(launch->kernel));
    launches_before.push_back(number + (launch != nullptr ? 1 : 0));
  }
  std::vector<Lifetime> lifetimes = tracker.finish(launches_before.back() - 1);
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    const auto* repeat = std::get_if<Repeat>(&plan.steps[step]);
    if (repeat == nullptr) continue;
    const int first = launches_before[step];
    const int last = launches_before.at(step + 1 + repeat->length) - 1;
    for (Lifetime& lifetime : lifetimes) {
      const bool enters = lifetime.first < first && lifetime.last >= first;
      if (enters) lifetime.last = std::max(lifetime.last, last);
    }
  }
  return lifetimes;
}

int64_t bytes_in_use(const std::vector<Lifetime>& lifetimes, int launch) {
  std::vector<Lifetime> present;
  std::ranges::copy_if(lifetimes, std::back_inserter(present), [&](const Lifetime& lifetime) {
    return lifetime.first <= launch && launch <= lifetime.last;
  });
  std::ranges::sort(present, {}, &Lifetime::offset);
  int64_t total = 0;
  int64_t end = 0;
  for (const Lifetime& buffer : present) {
    total += std::max<int64_t>(buffer.offset + buffer.bytes - std::max(end, buffer.offset), 0);
    end = std::max(end, buffer.offset + buffer.bytes);
  }
  return total;
}

}  // namespace ingot
