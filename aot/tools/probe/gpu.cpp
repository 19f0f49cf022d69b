#include "aot/tools/probe/gpu.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "aot/tools/probe/caches.h"
#include "aot/tools/probe/steps.h"
#include "ir/error.h"
#include "ir/target.h"

namespace ingot::probe {
namespace {

using enum Routine::Kind;

constexpr double never = std::numeric_limits<double>::infinity();
constexpr int64_t pixel_bytes = 16;

std::vector<uint32_t> ones(size_t count) {
  std::vector<uint32_t> words(count, std::bit_cast<uint32_t>(1.0F));
  return words;
}

double run_checked(Gpu& gpu, const Launch& launch, uint32_t expected) {
  const double time = gpu.run(launch);
  if (const uint32_t result = gpu.output(launch.threads - 1); result != expected) {
    fail("{}: a kernel gave {:#x} instead of {:#x}, so its time means nothing",
         gpu.description.name, result, expected);
  }
  return time;
}

/// Several times what the device runs at once. Mobile GPUs count very large compute units.
uint32_t filling_threads(const Gpu& gpu) {
  return std::clamp<int64_t>(gpu.description.compute_units * 4096, 16384, most_threads);
}

/// Nanoseconds for one trip of one thread, with the device full. A launch is long enough to hide
/// its start, and far too short for the watchdog of a GPU that also drives a screen.
double time_of_trip(Gpu& gpu, const Routine& routine, uint32_t argument = 0) {
  constexpr double long_enough = 2e6;
  constexpr uint32_t most_trips = 1 << 14;  // so that every sum is exact
  Launch launch{routine, filling_threads(gpu), 1, argument};
  const auto least_of_two = [&] {
    return std::min(run_on_ones(gpu, launch), run_on_ones(gpu, launch));
  };
  while (least_of_two() < long_enough && launch.trips < most_trips) launch.trips *= 2;
  return least_of_two() / launch.trips / launch.threads;
}

double time_of_operation(Gpu& gpu, const Routine& routine, uint32_t argument = 0) {
  return time_of_trip(gpu, routine, argument) / (routine.values * routine.rounds());
}

/// A launch may start with its first cache empty. The difference between a long walk and a short
/// one has neither those misses nor the launch in it.
double latency(Gpu& gpu, const Chain& chain) {
  constexpr uint32_t few = 8192;
  constexpr uint32_t many = 8 * few;
  constexpr size_t longest_warm_up = 1 << 20;
  std::vector<uint32_t> words(chain.words);
  chain.link(words);
  gpu.set_buffer(words);
  size_t done = 0;
  const auto walk = [&](uint32_t trips) {
    const Launch launch{{chase}, 1, trips, chain.after(done)};
    done += trips;
    return run_checked(gpu, launch, chain.after(done));
  };
  while (done < std::min(chain.order.size(), longest_warm_up)) walk(many);
  double short_walk = never;
  double long_walk = never;
  for (int sample = 0; sample < 3; ++sample) {
    short_walk = std::min({short_walk, walk(few), walk(few)});
    long_walk = std::min(long_walk, walk(many));
  }
  // A slow short walk must not pass for a fast memory.
  return (long_walk - (short_walk < long_walk / 2 ? short_walk : 0)) / (many - few);
}

/// Values that do not fit in registers go to memory and back on every trip.
void probe_registers(Gpu& gpu, Findings& findings) {
  Curve curve{.name = "registers",
              .title = "Registers of a thread",
              .x_label = "floats that each thread keeps",
              .y_label = "ps a multiply-add",
              .xs = ladder(16, 512, 4)};
  gpu.set_buffer(ones(32));
  curve.measure(2, [&](int64_t values) {
    return 1e3 * time_of_operation(gpu, {multiply_add, static_cast<int>(values)});
  });
  const std::vector<Step> steps = find_steps(curve.times, 1.5);
  if (!steps.empty()) curve.marks.push_back({"registers", curve.xs[steps[0].edge]});
  findings.figures.push_back({"registers", curve.marked("registers")});
  findings.curves.push_back(curve);
}

/// Runs of threads take turns between two loops. A warp that holds both kinds goes through both.
void probe_warp(Gpu& gpu, Findings& findings) {
  Curve curve{.name = "warp",
              .title = "Warp size",
              .x_label = "neighbouring threads that branch alike",
              .y_label = "ps a multiply-add",
              .xs = ladder(1, 1024, 1)};
  gpu.set_buffer(ones(32));
  curve.measure(3, [&](int64_t run) { return 1e3 * time_of_operation(gpu, {diverge, 8}, run); });
  const std::vector<double> rising(curve.times.rbegin(), curve.times.rend());
  const std::vector<Step> steps = find_steps(rising, 1.4);
  if (!steps.empty()) curve.marks.push_back({"warp_size", curve.xs.rbegin()[steps[0].edge]});
  findings.figures.push_back({"warp_size", curve.marked("warp_size"), gpu.description.warp_size});
  findings.curves.push_back(curve);
}

void set_square(Gpu& gpu, Routine::Kind kind, size_t side) {
  const std::vector<uint32_t> words = ones(side * side * 4);
  kind == read_image ? gpu.set_image(words, side) : gpu.set_buffer(words);
}

/// In GB/s, with every thread reading the same small square.
double cached_bandwidth(Gpu& gpu, Routine::Kind kind) {
  set_square(gpu, kind, small_side);
  return reads_per_trip * pixel_bytes / time_of_trip(gpu, {kind}, small_side - 1);
}

/// In GB/s, reading each pixel of the largest square once.
double memory_bandwidth(Gpu& gpu, Routine::Kind kind, int64_t bytes) {
  uint32_t side = 64;
  while (4 * pixel_bytes * side * side <= bytes &&
         (kind != read_image || 2 * side <= gpu.description.image_side)) {
    side *= 2;
  }
  set_square(gpu, kind, side);
  const Launch launch{{kind}, 8 * side, side / 8 / reads_per_trip, side - 1};
  double least = never;
  for (int sample = 0; sample < 6; ++sample) least = std::min(least, run_on_ones(gpu, launch));
  return static_cast<double>(pixel_bytes * side * side) / least;
}

void probe_peaks(Gpu& gpu, int64_t bytes, std::vector<Figure>& figures) {
  gpu.set_buffer(ones(32));
  const double fastest = std::min(time_of_operation(gpu, {multiply_add, 16}),
                                  time_of_operation(gpu, {multiply_add, 32}));
  figures.push_back({"gflops", 2 / fastest});
  figures.push_back({"buffer_gb_per_s", memory_bandwidth(gpu, read_buffer, bytes)});
  figures.push_back({"cached_buffer_gb_per_s", cached_bandwidth(gpu, read_buffer)});
  if (gpu.description.image_side > 0) {
    figures.push_back({"image_gb_per_s", memory_bandwidth(gpu, read_image, bytes)});
    figures.push_back({"cached_image_gb_per_s", cached_bandwidth(gpu, read_image)});
  }
  figures.push_back({"local_gb_per_s", cached_bandwidth(gpu, read_local)});
}

/// Only mobile targets have these keys.
void add_mobile_settings(const Gpu::Description& told, const Findings& findings,
                         std::vector<Setting>& settings) {
  // Many registers are a pool, which one thread gets only by keeping other threads out.
  if (const auto found = findings.figure("registers")) {
    const auto registers = static_cast<int64_t>(*found);
    settings.push_back(
        {"tile_registers", {std::max(registers / 2, std::clamp<int64_t>(registers, 32, 64))}});
  }
  const auto images = findings.figure("cached_image_gb_per_s");
  if (images || told.image_side == 0) {
    const bool use_images = images && *images >= 0.9 * *findings.figure("cached_buffer_gb_per_s");
    settings.push_back(
        {"image_side", {use_images ? std::min<int64_t>(told.image_side, INT16_MAX) : 0}});
  }
}

std::vector<Setting> settings_for(const Gpu::Description& told, const Findings& findings) {
  const bool is_mobile = find_target(told.base).gpu.mobile;
  std::vector<Setting> settings{
      {"compute_units", {told.compute_units}},
      {"shared_bytes", {is_mobile && !told.has_local_memory ? 0 : told.shared_bytes}}};
  settings.insert(settings.end(), told.launch_limits.begin(), told.launch_limits.end());
  if (is_mobile) add_mobile_settings(told, findings, settings);
  return settings;
}

}  // namespace

double run_on_ones(Gpu& gpu, const Launch& launch) {
  const int64_t values = launch.routine.values;
  const int64_t trips = launch.trips;
  const int64_t total =
      values == 0 ? trips * reads_per_trip * 4
                  : (values * (values + 1) / 2) + (trips * values * launch.routine.rounds());
  return std::max(1.0,
                  run_checked(gpu, launch, std::bit_cast<uint32_t>(static_cast<float>(total))));
}

Findings probe_gpu(const Request& request, Gpu& gpu) {
  const Gpu::Description& told = gpu.description;
  Findings findings{.device = told.name, .base = told.base};
  const int64_t bytes = std::min(request.memory_bytes, told.buffer_bytes);
  if (request.begins("caches")) {
    probe_caches({.latency = [&](const Chain& chain) { return latency(gpu, chain); },
                  .bytes = bytes,
                  .passes = 2,
                  .least_ratio = 1.5,
                  .reported_levels = {0, told.l2_bytes},
                  .reported_line = told.line_bytes},
                 findings);
  }
  if (request.begins("registers")) probe_registers(gpu, findings);
  if (request.begins("warp")) probe_warp(gpu, findings);
  if (request.begins("peaks")) probe_peaks(gpu, bytes, findings.figures);
  findings.settings = settings_for(told, findings);
  return findings;
}

}  // namespace ingot::probe
