#include "aot/tools/probe/probe.h"

#include <unistd.h>

#include <cstdio>
#include <optional>

#include "aot/compile/target_profile.h"
#include "aot/io/files.h"
#include "aot/io/outputs.h"
#include "aot/tools/probe/cpu.h"
#include "aot/tools/probe/driver.h"
#include "aot/tools/probe/gpu.h"
#include "aot/tools/probe/plot.h"

namespace ingot {
namespace {

using probe::Gpu;

/// Null for the CPU. Left to itself it prefers CUDA, and takes OpenCL only for a real GPU or for a
/// device that was asked for.
std::unique_ptr<Gpu> choose_gpu(const SessionOptions& options) {
  if (options.backend == Backend::cpu) return nullptr;
  if (options.backend == Backend::cuda) return probe::open_cuda(options.device);
  if (options.backend == Backend::opencl) return probe::open_opencl(options.device);
  std::string reasons;
  for (const auto open : {probe::open_cuda, probe::open_opencl}) {
    try {
      std::unique_ptr<Gpu> gpu = open(options.device);
      if (gpu->description.is_gpu || !options.device.empty()) return gpu;
    } catch (const probe::NoDevice& problem) {
      reasons += fmt::format("\n  {}", problem.what());
    }
  }
  if (!options.device.empty()) fail("there is no device '{}'{}", options.device, reasons);
  return nullptr;
}

void set_base(Gpu* gpu, const std::string& base) {
  const auto is_opencl = [](const std::string& name) {
    return find_target(name).backend == Backend::opencl;
  };
  if (!is_opencl(base) || !gpu || !is_opencl(gpu->description.base)) {
    fail("--base is for OpenCL devices and targets; other devices decide their own");
  }
  gpu->description.base = base;
}

void announce(std::string_view experiment) {
  if (isatty(STDERR_FILENO)) fmt::print(stderr, "measuring {}\n", experiment);
}

std::string plot_path(const ProbeOptions& options, const probe::Curve& curve) {
  return fmt::format("{}/{}.svg", options.plot_folder, curve.name);
}

void check_files(const ProbeOptions& options, const std::vector<probe::Curve>& curves) {
  std::vector<Output> outputs{{options.profile}, {options.plot_folder, Output::folder}};
  for (const probe::Curve& curve : curves)
    outputs.push_back({plot_path(options, curve), Output::derived});
  check_outputs(outputs, {});
}

}  // namespace

void probe_device(const ProbeOptions& options) {
  check_files(options, {});
  std::optional<OutputFile> profile;
  if (!options.profile.empty()) {
    if (!is_profile_path(options.profile)) {
      fail("{}: --target takes a profile only if its name ends in .json", options.profile);
    }
    profile.emplace(options.profile);
  }
  const std::unique_ptr<Gpu> gpu = choose_gpu(options.session);
  if (!options.base.empty()) set_base(gpu.get(), options.base);
  if (!options.plot_folder.empty()) make_folder(options.plot_folder);

  const probe::Request request{options.only, int64_t{options.memory_mib} << 20, announce};
  const probe::Findings findings =
      gpu ? probe_gpu(request, *gpu) : probe_cpu(request, options.session.threads);

  fmt::print("{}", options.json ? as_profile(findings) : as_text(findings));
  if (!options.plot_folder.empty()) {
    check_files(options, findings.curves);  // only now are their names known
    for (const probe::Curve& curve : findings.curves)
      write_file(plot_path(options, curve), as_svg(curve, findings.device));
  }
  if (profile) {
    profile->append(as_profile(findings));
    profile->commit();
  }
}

}  // namespace ingot
