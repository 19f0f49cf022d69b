#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "aot/bundle/codes.h"
#include "aot/io/files.h"
#include "aot/session/timing.h"
#include "aot/tools/run/profile.h"
#include "aot/tools/run/run.h"
#include "ir/error.h"

namespace ingot {
namespace {

using Json = nlohmann::ordered_json;

double time_once(PreparedCall& call) {
  const Stopwatch watch;
  call.run();
  return watch.milliseconds();
}

void print_report(const Json& report, const std::string& choice) {
  const auto time = [&](const char* key) { return report[key].get<double>(); };
  fmt::print("{}\n", choice);
  fmt::print("median {:.4f} ms, min {:.4f} ms, 90th percentile {:.4f} ms, over {} calls\n",
             time("median_ms"), time("min_ms"), time("p90_ms"), report["calls"].get<size_t>());
  fmt::print("load {:.3f} ms, checksums {:.3f} ms, first call {:.3f} ms\n", time("load_ms"),
             time("checksum_ms"), time("first_ms"));
  if (report.contains("kernels")) print_profile(report);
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
  check_run_outputs(session, options.run, options.trace);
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
  if (options.run.session.profile || !options.trace.empty()) add_profile(report, file, options);
  if (!options.trace.empty()) write_file(options.trace, trace_of(report));
  if (options.json) {
    fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace));
  } else {
    print_report(report, choice);
  }
}

}  // namespace ingot
