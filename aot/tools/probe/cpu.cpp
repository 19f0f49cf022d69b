#include "aot/tools/probe/cpu.h"

#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>

#include "aot/bundle/codes.h"
#include "aot/session/timing.h"
#include "aot/tools/probe/caches.h"
#include "aot/tools/probe/driver.h"
#include "aot/tools/run/peaks.h"
#include "ir/error.h"

namespace ingot::probe {
namespace {

bool runs_on(const ingot_cpu& cpu, const Target& target) {
  if (target.is_gpu()) return false;
  const Processor needed = processor_of(target);
  return needed.architecture == static_cast<int>(cpu.architecture) &&
         std::ranges::all_of(needed.requirements, [&](const Requirement& requirement) {
           return (cpu.features[requirement.word] & requirement.mask) == requirement.mask;
         });
}

/// The built-in target with the most features that the loader would accept here. Plain "cpu" would
/// not do, since it means whichever machine compiles.
std::string best_base() {
  ingot_cpu cpu;
  ingot_cpu_detect(&cpu);
#ifdef __x86_64__
  const bool is_amd = __builtin_cpu_is("amd");
#else
  const bool is_amd = false;
  cpu.features[INGOT_HWCAP] |= getauxval(AT_HWCAP);
#endif
  const auto merit = [&](const Target& target) {
    return std::pair(target.cpu.features.size(), target.cpu.tune.starts_with("znver") == is_amd);
  };
  std::vector<Target> targets = known_targets();
  std::erase_if(targets, [&](const Target& target) { return !runs_on(cpu, target); });
  if (targets.empty()) fail("no built-in target runs on this processor");
  return std::ranges::max(targets, {}, merit).name;
}

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

/// The least of many samples, each too short to be interrupted often. The first ones fill the
/// caches.
double latency(const Chain& chain, std::span<uint32_t> array) {
  constexpr int samples = 12;
  constexpr int loads = 16384;
  chain.link(array);
  const volatile uint32_t* words = array.data();
  uint32_t at = chain.after(0);
  double least = std::numeric_limits<double>::infinity();
  for (int sample = 0; sample < samples; ++sample) {
    const Stopwatch watch;
    for (int load = 0; load < loads; ++load) at = words[at];
    least = std::min(least, watch.milliseconds() * 1e6 / loads);
  }
  return least;
}

void probe_memory(int64_t bytes, Findings& findings) {
  const std::shared_ptr<void> pages = map_huge_pages(bytes);
  const std::span array(static_cast<uint32_t*>(pages.get()), bytes / sizeof(uint32_t));
  Memory memory{.latency = [&](const Chain& chain) { return latency(chain, array); },
                .bytes = bytes,
                .passes = 3,
                .least_ratio = 2,
                .reported_levels = {0, 0},
                .short_passes = 10};
#ifdef _SC_LEVEL1_DCACHE_SIZE
  memory.reported_levels = {sysconf(_SC_LEVEL1_DCACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_SIZE)};
  if (const int64_t l3 = sysconf(_SC_LEVEL3_CACHE_SIZE); l3 > 0)
    memory.reported_levels.push_back(l3);
  memory.reported_line = sysconf(_SC_LEVEL1_DCACHE_LINESIZE);
#endif
  probe_caches(memory, findings);
  for (const char* key : {"l1_bytes", "l2_bytes"}) {
    if (const auto size = findings.curves[0].marked(key))
      findings.settings.push_back({key, {*size}});
  }
}

}  // namespace

Findings probe_cpu(const Request& request, int threads) {
  for (const std::string& name : request.only) {
    if (name == "registers" || name == "warp") {
      fail("the experiment '{}' is for GPUs\n  choose one with --backend", name);
    }
  }
  Findings findings{.device = processor_name(), .base = best_base()};
  if (request.begins("caches")) probe_memory(request.memory_bytes, findings);
  if (request.begins("peaks")) {
    if (threads == 0) threads = static_cast<int>(ingot_available_processors());
    const Peaks peaks = measure_peaks(threads, request.memory_bytes);
    findings.figures.insert(findings.figures.end(), {{"threads", threads},
                                                     {"gflops", peaks.gflops},
                                                     {"cache_gb_per_s", peaks.cache_gb_per_s},
                                                     {"memory_gb_per_s", peaks.memory_gb_per_s}});
  }
  return findings;
}

}  // namespace ingot::probe
