#include "tests/random/check.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <set>

#include "aot/bundle/writer.h"
#include "aot/compile/compile.h"
#include "aot/session/session.h"
#include "ir/error.h"
#include "tests/random/reference.h"

namespace ingot::testing {
namespace {

bool rescales(const Model& model) {
  const Graph& graph = model.entries[0].graph;
  return std::ranges::any_of(
      graph.ids(), [&](NodeId id) { return graph[id].source.starts_with("rounded_layer"); });
}

Program build(const Case& subject, int rank, const Setup& setup) {
  CompileOptions options;
  options.targets = {setup.target};
  if (subject.precision != Precision::exact) options.precision = subject.precision;
  // Fixed point and folded rescales may move a quantized value by a step, and integers are compared
  // exactly here.
  if (setup.target.cpu.microcontroller || (setup.target.is_gpu() && rescales(subject.model)))
    options.precision = Precision::exact;
  options.generic_only = rank == generic_rank;
  options.configuration_rank = std::max(rank, 0);
  options.all_row_pipelines = rank % 2 == 1;  // so that a rank alone repeats a failure
  if (!setup.preferred.empty()) {
    options.choose = [&](const Choice& choice) {
      std::vector<std::string> names;
      for (const auto& [name, cost] : choice.candidates) {
        if (name.starts_with(setup.preferred)) names.push_back(name);
      }
      return names.empty() ? "" : names[options.configuration_rank % names.size()];
    };
  }
  if (setup.dump) {
    options.dump = [](const std::string& name, const std::string& text) {
      fmt::print("---- {}\n{}\n", name, text);
    };
  }
  return compile(subject.model, options);
}

void assemble(const Variant& variant) {
  const std::string& ptx = variant.code.bytes;
  if (variant.kernels.empty()) return;
  const std::string command =
      fmt::format("ptxas -arch={} -o /dev/null -", variant.target.gpu.architecture());
  FILE* pipe = popen(command.c_str(), "w");  // NOLINT(bugprone-command-processor): fixed text
  if (pipe == nullptr) fail("cannot start ptxas");
  const size_t written = std::fwrite(ptx.data(), 1, ptx.size(), pipe);
  if (pclose(pipe) != 0 || written != ptx.size()) fail("ptxas refuses the code");
}

void run(const Case& subject, const Program& program, Reference& reference, const Setup& setup) {
  // An odd number of threads, so that tiles do not divide evenly among them.
  const SessionOptions options{
      .backend = setup.target.backend, .device = setup.device, .threads = 3, .poison = true};
  // The last session outlives the making of the next, since opening a GPU takes longer than a
  // graph.
  setup.session = std::make_unique<Session>(make_bundle(program), options);
  for (size_t call = 0; call < subject.calls.size(); ++call) {
    reference.compare(call, setup.session->run(subject.calls[call].inputs));
  }
}

template <class... Arguments>
bool driver_accepts(const char* library, const char* function, Arguments... arguments) {
  void* handle = dlopen(library, RTLD_NOW);
  void* address = handle == nullptr ? nullptr : dlsym(handle, function);
  return address != nullptr && reinterpret_cast<int (*)(Arguments...)>(address)(arguments...) == 0;
}

/// Whether any CUDA device takes code for these traits. Warpgroup code runs on its own chip alone.
bool has_cuda_device_for(const GpuTraits& gpu) {
  constexpr const char* cuda = "libcuda.so.1";
  constexpr int major_version = 75, minor_version = 76;  // of the driver's device attributes
  if (!driver_accepts(cuda, "cuInit", 0U)) return false;
  for (int number = 0, device = 0; driver_accepts(cuda, "cuDeviceGet", &device, number); ++number) {
    int major = 0, minor = 0;
    driver_accepts(cuda, "cuDeviceGetAttribute", &major, major_version, device);
    driver_accepts(cuda, "cuDeviceGetAttribute", &minor, minor_version, device);
    const int sm = (10 * major) + minor;
    if (gpu.warpgroups ? sm == gpu.sm : sm >= gpu.sm) return true;
  }
  return false;
}

}  // namespace

std::optional<Failure> check(const Case& subject, const std::vector<int>& ranks,
                             const Setup& setup) {
  std::optional<Reference> reference;
  std::set<std::string> seen;
  for (const int rank : ranks) {
    try {
      const Program program = build(subject, rank, setup);
      if (!seen.insert(program.variants[0].code.bytes).second) continue;
      if (setup.action == Action::assemble) assemble(program.variants[0]);
      if (setup.action != Action::run) {
        make_bundle(program);
        continue;
      }
      if (!reference) reference.emplace(subject);
      run(subject, program, *reference, setup);
    } catch (const std::exception& error) {
      return Failure{rank, error.what()};
    }
  }
  return std::nullopt;
}

std::optional<std::string> missing_for(const Setup& setup) {
  unsigned platforms = 0;
  if (setup.action == Action::compile) return std::nullopt;
  if (setup.action == Action::assemble) {
    // NOLINTNEXTLINE(bugprone-command-processor): fixed text
    if (std::system("command -v ptxas >/dev/null") != 0) return "ptxas";
  } else if (setup.target.backend == Backend::cuda) {
    if (!has_cuda_device_for(setup.target.gpu)) return "CUDA device for " + setup.target.name;
  } else if (setup.target.backend == Backend::opencl) {
    void* none = nullptr;
    if (!driver_accepts("libOpenCL.so.1", "clGetPlatformIDs", 0U, none, &platforms)) {
      return "OpenCL platform";
    }
  }
  return std::nullopt;
}

}  // namespace ingot::testing
