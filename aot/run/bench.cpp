#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <numeric>

#include "aot/bundle/codes.h"
#include "aot/bundle/notes.h"
#include "aot/run/run.h"
#include "ir/error.h"

namespace ingot {
namespace {

using Json = nlohmann::ordered_json;

class Stopwatch {
 public:
  double milliseconds() const {
    return std::chrono::duration<double, std::milli>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

double time_once(PreparedCall& call) {
  const Stopwatch watch;
  call.run();
  return watch.milliseconds();
}

bool needs_more(size_t done, const Stopwatch& watch, const BenchOptions& options) {
  constexpr size_t fewest = 5;
  if (options.run.steps > 0) return static_cast<int64_t>(done) < options.run.steps;
  return done < fewest || watch.milliseconds() < options.seconds * 1e3;
}

double quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  const double position = fraction * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(position);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)],
                   position - static_cast<double>(below));
}

/// The median time of each launch that ran, with all its trips together.
Json profile_launches(const BundleFile& file, const BenchOptions& options) {
  Session session(file, options.run.session);
  PreparedCall call = prepare_call(session, options.run, true);
  for (int64_t i = 0; i < options.warmup; ++i) call.run();
  const std::span<uint64_t> counters = session.profile();
  std::vector<std::vector<double>> samples(counters.size());
  const Stopwatch watch;
  for (size_t done = 0; needs_more(done, watch, options); ++done) {
    std::ranges::fill(counters, 0);
    call.run();
    for (size_t i = 0; i < counters.size(); ++i) {
      if (counters[i]) samples[i].push_back(static_cast<double>(counters[i]) / 1e6);
    }
  }
  const Notes notes = read_notes(file);
  const std::vector<int64_t> trips = trip_counts(file);
  Json launches = Json::array();
  for (size_t i = 0; i < samples.size(); ++i) {
    if (samples[i].empty()) continue;
    const LaunchNote& note = notes.commands[i];
    const double milliseconds = quantile(samples[i], 0.5);
    const double billions_a_second = static_cast<double>(trips[i]) / (milliseconds * 1e6);
    launches.push_back({{"name", note.kernel},
                        {"median_ms", milliseconds},
                        {"gflops", static_cast<double>(note.flops) * billions_a_second},
                        {"gb_per_s", static_cast<double>(note.bytes_moved) * billions_a_second},
                        {"trips", trips[i]},
                        {"sources", note.sources}});
  }
  return launches;
}

void print_profile(const Json& launches) {
  double total = 0;
  size_t width = 6;
  for (const Json& launch : launches) {
    total += launch["median_ms"].get<double>();
    width = std::max(width, launch["name"].get<std::string>().size());
  }
  fmt::print("\n{:>4} {:>10} {:>6} {:>9} {:>8}  {:<{}}  source nodes\n", "#", "us", "%", "GFLOP/s",
             "GB/s", "kernel", width);
  for (size_t i = 0; i < launches.size(); ++i) {
    const Json& launch = launches[i];
    const double milliseconds = launch["median_ms"];
    fmt::print("{:>4} {:>10.1f} {:>6.1f} {:>9.1f} {:>8.1f}  {:<{}}  {}\n", i, milliseconds * 1e3,
               milliseconds / total * 100, launch["gflops"].get<double>(),
               launch["gb_per_s"].get<double>(), printable(launch["name"].get<std::string>()),
               width, list_sources({.sources = launch["sources"].get<std::vector<std::string>>()}));
  }
  fmt::print("{:>4} {:>10.1f}  with launches timed one at a time\n", "all", total * 1e3);
}

void print_report(const Json& report, const std::string& choice) {
  const auto time = [&](const char* key) { return report[key].get<double>(); };
  fmt::print("{}\n", choice);
  fmt::print("median {:.4f} ms, min {:.4f} ms, 90th percentile {:.4f} ms, over {} calls\n",
             time("median_ms"), time("min_ms"), time("p90_ms"), report["calls"].get<size_t>());
  fmt::print("load {:.3f} ms, checksums {:.3f} ms, first call {:.3f} ms\n", time("load_ms"),
             time("checksum_ms"), time("first_ms"));
  if (report.contains("kernels")) print_profile(report["kernels"]);
}

}  // namespace

void bench_bundle(const BenchOptions& options) {
  const Stopwatch checking;
  const BundleFile file(options.run.bundle);
  const double checksum_ms = checking.milliseconds();

  SessionOptions plain = options.run.session;
  plain.skip_checksums = true;
  plain.profile = false;
  const Stopwatch loading;
  Session session(options.run.bundle, plain);
  const double load_ms = loading.milliseconds();
  const std::string choice = announce_choice(session);

  PreparedCall call = prepare_call(session, options.run, true);
  const double first_ms = time_once(call);
  for (int64_t i = 1; i < options.warmup; ++i) call.run();
  session.reset_state();
  std::vector<double> times;
  for (const Stopwatch watch; needs_more(times.size(), watch, options);) {
    times.push_back(time_once(call));
  }
  if (!options.run.output_folder.empty()) write_outputs(call.outputs(), options.run.output_folder);

  Json report{
      {"median_ms", quantile(times, 0.5)},
      {"min_ms", std::ranges::min(times)},
      {"mean_ms", std::reduce(times.begin(), times.end()) / static_cast<double>(times.size())},
      {"p90_ms", quantile(times, 0.9)},
      {"max_ms", std::ranges::max(times)},
      {"calls", times.size()},
      {"load_ms", load_ms},
      {"checksum_ms", checksum_ms},
      {"first_ms", first_ms},
      {"backend", backend_name(session.model().backend)},
      {"target", session.model().target},
      {"device", session.model().device},
      {"threads", session.context().threads},
      {"device_io", options.run.device_io}};
  if (options.run.session.profile) report["kernels"] = profile_launches(file, options);
  if (options.json) {
    fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
  } else {
    print_report(report, choice);
  }
}

}  // namespace ingot
