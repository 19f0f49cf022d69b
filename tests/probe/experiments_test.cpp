// The experiments, on a simulated device whose sizes are known and whose clock is exact.
#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <list>
#include <unordered_map>

#include "aot/tools/probe/caches.h"
#include "aot/tools/probe/gpu.h"
#include "aot/tools/probe/plot.h"
#include "ir/error.h"

namespace ingot::probe {
namespace {

using enum Routine::Kind;

/// Drops the line that was used longest ago.
struct Cache {
  size_t capacity;
  std::list<uint32_t> lines;
  std::unordered_map<uint32_t, std::list<uint32_t>::iterator> places;

  bool hits(uint32_t line) {
    if (const auto place = places.find(line); place != places.end()) {
      lines.splice(lines.begin(), lines, place->second);
      return true;
    }
    lines.push_front(line);
    places[line] = lines.begin();
    if (lines.size() > capacity) {
      places.erase(lines.back());
      lines.pop_back();
    }
    return false;
  }
};

class Simulated final : public Gpu {
 public:
  Simulated() {
    description = {.name = "a <simulated> GPU",
                   .base = "opencl:images",
                   .compute_units = 2,
                   .shared_bytes = 32 << 10,
                   .buffer_bytes = 128 << 10,
                   .image_side = 4096};
  }

  static constexpr uint32_t line_bytes = 64;
  int registers = 160;
  uint32_t warp = 64;
  double image_pixel_ns = 0.1;
  bool skips_work = false;

  void set_buffer(std::span<const uint32_t> words) override {
    words_.assign(words.begin(), words.end());
  }
  void set_image(std::span<const uint32_t> words, size_t) override { set_buffer(words); }
  uint32_t output(uint32_t) override { return result_; }

  double run(const Launch& launch) override {
    const auto [kind, values] = launch.routine;
    if (kind == chase) return 5000 + walk(launch);
    const int each_trip = values > 0 ? values * launch.routine.rounds() : reads_per_trip;
    const double work = 1.0 * launch.threads * launch.trips * each_trip;
    const double total = values > 0
                             ? (values * (values + 1) / 2.0) + (1.0 * launch.trips * each_trip)
                             : 4.0 * launch.trips * each_trip;
    result_ = std::bit_cast<uint32_t>(static_cast<float>(skips_work ? 0 : total));
    if (values == 0)
      return work * (kind == read_image ? image_pixel_ns : kind == read_local ? 0.05 : 0.2);
    const double spilled = std::max(0, values - registers) / static_cast<double>(values);
    return work * 0.01 * (1 + (20 * spilled)) * (kind == diverge && launch.argument < warp ? 2 : 1);
  }

 private:
  /// 4 KiB, which each launch finds empty, and then 32 KiB.
  double walk(const Launch& launch) {
    Cache first{(4 << 10) / line_bytes};
    second_.capacity = (32 << 10) / line_bytes;
    double time = 0;
    result_ = launch.argument;
    for (uint32_t trip = 0; trip < launch.trips; ++trip) {
      const uint32_t line = result_ * 4 / line_bytes;
      time += first.hits(line) ? 20 : second_.hits(line) ? 100 : 400;
      result_ = words_.at(result_);
    }
    return time;
  }

  std::vector<uint32_t> words_;
  Cache second_{};
  uint32_t result_ = 0;
};

int64_t setting(const Findings& findings, const std::string& key) {
  const auto found = std::ranges::find(findings.settings, key, &Setting::key);
  return found == findings.settings.end() ? -1 : found->values.at(0);
}

bool contains(const std::string& text, const char* part) { return text.find(part) != text.npos; }

TEST_CASE("chains find the caches, their latencies and their line") {
  Simulated gpu;
  const Findings findings = probe_gpu({.only = {"caches"}}, gpu);
  CHECK(findings.figure("l1_bytes") == 4 << 10);
  CHECK(findings.figure("l2_bytes") == 32 << 10);
  CHECK(findings.figure("l1_ns") == 20);
  CHECK(findings.figure("l2_ns") == 100);
  CHECK(findings.figure("line_bytes") == 64);
  const std::string plot = as_svg(findings.curves.at(0), findings.device);
  CHECK(contains(plot, "l2_bytes: 32 KiB"));
  CHECK(contains(plot, "a &#60;simulated&#62; GPU"));
}

TEST_CASE("lines of other sizes are told apart") {
  for (const int64_t line : {32, 128}) {
    Findings findings;
    const auto latency = [&](const Chain& chain) {
      Cache cache{(4 << 10) / static_cast<size_t>(line)};
      double time = 0;
      for (int lap = 0; lap < 2; ++lap) {
        time = 0;
        for (const uint32_t word : chain.order) time += cache.hits(word * 4 / line) ? 1 : 4;
      }
      return time / static_cast<double>(chain.order.size());
    };
    probe_caches({.latency = latency, .bytes = 1 << 20, .passes = 1, .least_ratio = 2}, findings);
    CHECK(findings.figure("line_bytes") == line);
  }
}

TEST_CASE("a step after an unclear rise is not taken for the first cache") {
  Findings findings;
  const auto latency = [](const Chain& chain) {
    const double kibibytes = static_cast<double>(chain.words) / 256;
    return kibibytes > 512 ? 50 : std::pow(std::clamp(kibibytes, 1.0, 64.0), 0.35);
  };
  probe_caches({latency, 4 << 20, 1, 2, {0, 0}}, findings);
  CHECK(!findings.figure("l1_bytes"));
  CHECK(!findings.figure("l2_bytes"));
}

TEST_CASE("registers, warps and peaks are found, and guide the compiler") {
  const Request request{.only = {"registers", "warp", "peaks"}};
  Simulated gpu;
  const Findings findings = probe_gpu(request, gpu);
  CHECK(findings.figure("registers") == 160);
  CHECK(findings.figure("warp_size") == 64);
  CHECK(*findings.figure("gflops") == doctest::Approx(200));
  for (const char* prefix : {"", "cached_"}) {
    CHECK(*findings.figure(std::string(prefix) + "buffer_gb_per_s") == doctest::Approx(80));
    CHECK(*findings.figure(std::string(prefix) + "image_gb_per_s") == doctest::Approx(160));
  }
  CHECK(*findings.figure("local_gb_per_s") == doctest::Approx(320));
  CHECK(setting(findings, "tile_registers") == 80);
  CHECK(setting(findings, "image_side") == 4096);
  CHECK(setting(findings, "shared_bytes") == 32 << 10);

  gpu.registers = 48;
  gpu.warp = 8;
  gpu.image_pixel_ns = 0.5;
  gpu.description.has_local_memory = false;
  const Findings other = probe_gpu(request, gpu);
  CHECK(other.figure("warp_size") == 8);
  CHECK(setting(other, "tile_registers") == 48);
  CHECK(setting(other, "image_side") == 0);
  CHECK(setting(other, "shared_bytes") == 0);
}

TEST_CASE("a curve with no step gives no figure and no key, and says so") {
  Simulated gpu;
  gpu.registers = 4096;
  gpu.warp = 1;
  const Findings findings = probe_gpu({.only = {"registers", "warp"}}, gpu);
  CHECK(!findings.figure("registers"));
  CHECK(!findings.figure("warp_size"));
  CHECK(!contains(as_profile(findings), "registers\":"));
  CHECK(contains(as_profile(findings), "\"no_clear_step\": [\n      \"registers\""));
  CHECK(contains(as_text(findings), "no clear step"));
  CHECK(contains(as_svg(findings.curves.at(0), ""), "no clear step"));
}

TEST_CASE("a kernel that skips its work is not timed") {
  Simulated gpu;
  gpu.skips_work = true;
  CHECK_THROWS_AS(probe_gpu({.only = {"peaks"}}, gpu), Error);
}

}  // namespace
}  // namespace ingot::probe
