#include "aot/tools/report/timings.h"

#include <algorithm>

#include "ir/error.h"

namespace ingot {
namespace {

using Json = Description;

/// A profile lists one entry point's launches in order, less those that never ran.
std::optional<Timing> match(Timing timing, const Json& profile, const Json& launches,
                            size_t entry) {
  timing.entry = entry;
  size_t next = 0;
  for (size_t number = 0; number < launches.size() && next < profile.size(); ++number) {
    const Json& launch = launches[number];
    const Json& timed = profile.at(next);
    if (launch["entry"] != entry || launch["name"] != timed.at("name") ||
        launch["sources"] != timed.at("sources")) {
      continue;
    }
    timing.launches[number] = {timed.at("median_ms"), timed.at("gflops"), timed.at("gb_per_s")};
    ++next;
  }
  return next == profile.size() ? std::optional(timing) : std::nullopt;
}

/// Entry points share kernels, so of those that fit, this takes the one with the fewest launches.
Timing match_profile(const Timing& timing, const Json& profile, const Json& launches,
                     const std::string& path) {
  std::map<size_t, size_t> counts;
  for (const Json& launch : launches) ++counts[launch["entry"]];
  std::optional<Timing> best;
  for (const auto& [entry, count] : counts) {
    if (best && counts.at(*best->entry) <= count) continue;
    if (auto found = match(timing, profile, launches, entry)) best = std::move(found);
  }
  if (!best) fail("{}: its kernels are not this bundle's\n  run `ingot bench` on it again", path);
  return *best;
}

void add_timing(std::vector<std::vector<Timing>>& timings, const Json& variants,
                const std::string& path) {
  const Json report = Json::parse(map_file(path).text());
  const std::string target = report.at("target");
  size_t number = 0;
  while (number < variants.size() && variants[number]["target"] != target) ++number;
  if (number == variants.size()) {
    fail("{}: it times {}, which the bundle lacks", path, printable(target));
  }
  Timing timing{printable(report.at("device").get<std::string>()), report.at("median_ms")};
  if (variants[number]["backend"] == "cpu") {
    const int threads = report.at("threads");
    timing.device += fmt::format(", {} thread{}", threads, threads == 1 ? "" : "s");
  }
  if (report.contains("kernels") && !report["kernels"].empty()) {
    timing = match_profile(timing, report["kernels"], variants[number]["kernels"], path);
    if (std::ranges::count(timings[number], timing.entry, &Timing::entry) != 0) {
      fail("{}: an earlier file already times these launches of {}", path, printable(target));
    }
  }
  timings[number].push_back(std::move(timing));
}

}  // namespace

std::vector<std::vector<Timing>> read_timings(const Json& bundle,
                                              const std::vector<std::string>& paths) {
  std::vector<std::vector<Timing>> timings(bundle["variants"].size());
  for (const std::string& path : paths) {
    try {
      add_timing(timings, bundle["variants"], path);
    } catch (const Json::exception& problem) {
      fail("{}: not the output of `ingot bench --json`: {}", path, printable(problem.what()));
    }
  }
  return timings;
}

}  // namespace ingot
