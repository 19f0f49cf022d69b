#include "aot/tools/report/timings.h"

#include <algorithm>

#include "aot/io/json.h"
#include "ir/error.h"

namespace ingot {
namespace {

using Json = Description;
using Profile = std::span<const json::Element>;

bool is_same_launch(const Json& launch, const json::Element& timed) {
  return launch["name"] == timed["name"].text() &&
         std::ranges::equal(launch["sources"].get<std::vector<std::string>>(),
                            timed["sources"].items(), {}, {}, &json::Element::text);
}

/// A profile lists one entry point's launches in order, less those that never ran.
std::optional<Timing> match(Timing timing, Profile profile, const Json& launches, size_t entry) {
  timing.entry = entry;
  size_t next = 0;
  for (size_t number = 0; number < launches.size() && next < profile.size(); ++number) {
    const Json& launch = launches[number];
    const json::Element& timed = profile[next];
    if (launch["entry"] != entry || !is_same_launch(launch, timed)) continue;
    timing.launches[number] = {timed["median_ms"].number(), timed["gflops"].number(),
                               timed["gb_per_s"].number()};
    ++next;
  }
  return next == profile.size() ? std::optional(timing) : std::nullopt;
}

/// Entry points share kernels, so of those that fit, this takes the one with the fewest launches.
Timing match_profile(const Timing& timing, Profile profile, const Json& launches) {
  std::map<size_t, size_t> counts;
  for (const Json& launch : launches) ++counts[launch["entry"]];
  std::optional<Timing> best;
  for (const auto& [entry, count] : counts) {
    if (best && counts.at(*best->entry) <= count) continue;
    if (auto found = match(timing, profile, launches, entry)) best = std::move(found);
  }
  if (!best) fail("its kernels are not this bundle's\n  run `ingot bench` on it again");
  return *best;
}

void add_timing(std::vector<std::vector<Timing>>& timings, const Json& variants,
                const json::Element& report) {
  if (!report.is(json::Element::Kind::object) || !report.find("median_ms"))
    fail("not the output of `ingot bench --json`");
  const std::string& target = report["target"].text();
  size_t number = 0;
  while (number < variants.size() && variants[number]["target"] != target) ++number;
  if (number == variants.size()) fail("it times {}, which the bundle lacks", printable(target));
  Timing timing{printable(report["device"].text()), report["median_ms"].number()};
  if (variants[number]["backend"] == "cpu") {
    const int64_t threads = report["threads"].integer();
    timing.device += fmt::format(", {} thread{}", threads, threads == 1 ? "" : "s");
  }
  if (const json::Element* kernels = report.find("kernels"); kernels && !kernels->items().empty()) {
    timing = match_profile(timing, kernels->items(), variants[number]["kernels"]);
    if (std::ranges::count(timings[number], timing.entry, &Timing::entry) != 0)
      fail("an earlier file already times these launches of {}", printable(target));
  }
  timings[number].push_back(std::move(timing));
}

}  // namespace

std::string Timing::summary() const {
  return fmt::format("A call takes {:.4g} ms on {}.{}", median_ms, device,
                     entry ? " Launches were timed one at a time, so their sum may be more." : "");
}

std::vector<std::vector<Timing>> read_timings(const Json& bundle,
                                              const std::vector<std::string>& paths) {
  std::vector<std::vector<Timing>> timings(bundle["variants"].size());
  for (const std::string& path : paths) {
    json::read_file(path, [&](const json::Element& report) {
      add_timing(timings, bundle["variants"], report);
    });
  }
  return timings;
}

}  // namespace ingot
