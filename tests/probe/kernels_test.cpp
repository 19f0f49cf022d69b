// That the kernels compute what gpu.h says, wherever there is a device, and that the PTX assembles.
#include <doctest/doctest.h>
#include <unistd.h>

#include <bit>
#include <cstdlib>
#include <filesystem>

#include "aot/io/files.h"
#include "aot/tools/probe/caches.h"
#include "aot/tools/probe/driver.h"
#include "aot/tools/probe/gpu.h"
#include "tests/skip.h"

namespace ingot::probe {
namespace {

using enum Routine::Kind;

/// As floats: 0, 1, 2 and so on.
std::vector<uint32_t> counting(size_t count) {
  std::vector<uint32_t> words(count);
  for (size_t i = 0; i < count; ++i) words[i] = std::bit_cast<uint32_t>(static_cast<float>(i));
  return words;
}

float result(Gpu& gpu, uint32_t thread) { return std::bit_cast<float>(gpu.output(thread)); }

void check_chase(Gpu& gpu) {
  const Chain chain{8, {5, 0, 7, 2, 3}};
  std::vector<uint32_t> words(chain.words);
  chain.link(words);
  gpu.set_buffer(words);
  gpu.run({{chase}, 1, 12, 5});
  CHECK(gpu.output(0) == 7);
}

/// Together the threads of a row read each of its pixels once, or wrap round a small one.
void check_reads(Gpu& gpu, Routine::Kind kind, uint32_t side) {
  const std::vector<uint32_t> words = counting(side * side * 4);
  kind == read_image ? gpu.set_image(words, side) : gpu.set_buffer(words);
  gpu.run({{kind}, 512, 2, side - 1});
  for (const uint32_t thread : {0, 13, 200, 511}) {
    uint32_t sum = 0;
    for (uint32_t x = thread % 8; x < 64; x += 8) {
      sum += (16 * ((thread / 8 % side * side) + (x % side))) + 6;
    }
    CHECK(result(gpu, thread) == static_cast<float>(sum));
  }
}

void check_arithmetic(Gpu& gpu) {
  gpu.set_buffer(std::vector(32, std::bit_cast<uint32_t>(1.0F)));
  CHECK_NOTHROW(run_on_ones(gpu, {{multiply_add, 20}, 256, 3}));
  CHECK_NOTHROW(run_on_ones(gpu, {{diverge, 8}, 256, 3, 4}));
  // With 0 and 1, one loop sets each sum to 1, and the other leaves it as it began.
  gpu.set_buffer(counting(32));
  gpu.run({{diverge, 8}, 256, 3, 4});
  CHECK(result(gpu, 3) == 8);
  CHECK(result(gpu, 5) == (8 * 5) + 28);
}

void check_kernels(std::unique_ptr<Gpu> (*open)(const std::string&)) {
  std::unique_ptr<Gpu> gpu;
  try {
    gpu = open("");
  } catch (const NoDevice& problem) {
    skip(fmt::format("the probe's kernels, since {}", problem.what()));
    return;
  }
  check_chase(*gpu);
  check_reads(*gpu, read_buffer, 64);
  check_reads(*gpu, read_buffer, small_side);
  if (gpu->description.image_side > 0) check_reads(*gpu, read_image, 64);
  check_reads(*gpu, read_local, small_side);
  check_arithmetic(*gpu);
}

TEST_CASE("the kernels are right in OpenCL") { check_kernels(open_opencl); }
TEST_CASE("the kernels are right in CUDA") { check_kernels(open_cuda); }

struct Assembly {
  int registers;
  int spilled_bytes;
};

Assembly assemble(const Routine& routine, const char* chip) {
  const std::string path =
      std::filesystem::temp_directory_path() / fmt::format("ingot-probe-{}.ptx", getpid());
  write_file(path, ptx_source(routine));
  const std::string command =
      fmt::format("ptxas -v -arch={0} '{1}' -o '{1}.cubin' 2>'{1}.log'", chip, path);
  const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor)
  const std::string log(map_file(path + ".log").text());
  for (const char* suffix : {"", ".cubin", ".log"}) std::filesystem::remove(path + suffix);
  REQUIRE_MESSAGE(status == 0, log);
  const auto after = [&](std::string_view words) {
    return std::stoi(log.substr(log.find(words) + words.size()));
  };
  return {after("Used "), after("stack frame, ")};
}

TEST_CASE("the PTX assembles, and its sums fill the registers before they spill") {
  if (std::system("command -v ptxas >/dev/null") != 0) {  // NOLINT(bugprone-command-processor)
    skip("assembling the probe's PTX, for want of ptxas");
    return;
  }
  for (const Routine routine :
       {Routine{chase}, {read_buffer}, {read_image}, {read_local}, {diverge, 8}}) {
    for (const char* chip : {"sm_75", "sm_90"}) CHECK(assemble(routine, chip).spilled_bytes == 0);
  }
  for (const int values : {32, 224}) {
    const Assembly fitting = assemble({multiply_add, values}, "sm_90");
    CHECK(fitting.registers > values);
    CHECK(fitting.spilled_bytes == 0);
  }
  CHECK(assemble({multiply_add, 320}, "sm_90").spilled_bytes >= 4 * (320 - 255));
}

}  // namespace
}  // namespace ingot::probe
