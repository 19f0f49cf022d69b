#include "tests/random/check.h"

#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <set>

#include "aot/bundle/writer.h"
#include "aot/compile.h"
#include "aot/run/session.h"
#include "ir/error.h"
#include "ir/evaluate.h"

namespace ingot::testing {
namespace {

struct Expected {
  std::string name;
  Tensor value;
  double tolerance;
};

/// What the caller should see of each call.
std::vector<std::vector<Expected>> reference(const Case& subject) {
  const Graph& graph = subject.model.entries[0].graph;
  std::map<int, Tensor> states;  // by input port
  for (const State& state : graph.states) {
    const Node& node = graph[graph.inputs[state.input].node];
    states[state.input] = state.initial.value_or(Tensor::splat({node.dtype}, bounds(node.shape)));
  }
  std::vector<std::vector<Expected>> calls;
  for (const Invocation& call : subject.calls) {
    std::vector<Tensor> inputs = call.inputs;
    for (const auto& [port, value] : states) inputs.insert(inputs.begin() + port, value);
    const std::vector<Tensor> outputs = evaluate(graph, inputs, {.symbols = call.symbols});
    calls.emplace_back();
    for (int port = 0; port < std::ssize(outputs); ++port) {
      const auto state = std::ranges::find(graph.states, port, &State::output);
      if (state != graph.states.end()) {
        states[state->input] = outputs[port];
      } else {
        calls.back().push_back({graph.outputs[port].name, outputs[port], subject.tolerances[port]});
      }
    }
  }
  return calls;
}

void compare(const Tensor& actual, const Expected& expected, size_t call) {
  const Dims& shape = expected.value.shape;
  if (actual.dtype != expected.value.dtype || actual.shape != shape) {
    fail("call {}: {} is {}{}, not {}{}", call, expected.name, to_string(actual.dtype),
         to_string(to_shape(actual.shape)), to_string(expected.value.dtype),
         to_string(to_shape(shape)));
  }
  const std::vector<double> got = actual.to_doubles();
  const std::vector<double> want = expected.value.to_doubles();
  double scale = 1;
  for (const double value : want) {
    if (!std::isfinite(value))
      fail("call {}: the reference for {} is {}", call, expected.name, value);
    scale = std::max(scale, std::abs(value));
  }
  std::vector<int64_t> wrong;
  for (int64_t position = 0; position < std::ssize(want); ++position) {
    const bool close = std::abs(got[position] - want[position]) <= expected.tolerance * scale;
    if (!close) wrong.push_back(position);
  }
  if (wrong.empty()) return;
  fail("call {}: {}{} is {}, not {}; {} of {} differ by more than {:.2g}", call, expected.name,
       to_string(unflatten(wrong[0], shape)), got[wrong[0]], want[wrong[0]], wrong.size(),
       want.size(), expected.tolerance * scale);
}

Program build(const Case& subject, int rank, const Setup& setup) {
  CompileOptions options;
  options.targets = {setup.target};
  if (subject.precision != Precision::exact) options.precision = subject.precision;
  options.generic_only = rank == generic_rank;
  options.configuration_rank = std::max(rank, 0);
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

void run(const Case& subject, const Program& program,
         const std::vector<std::vector<Expected>>& expected, const Setup& setup) {
  // An odd number of threads, so that tiles do not divide evenly among them.
  Session session(
      make_bundle(program),
      {.backend = setup.target.backend, .device = setup.device, .threads = 3, .poison = true});
  for (size_t call = 0; call < expected.size(); ++call) {
    const std::vector<Tensor> outputs = session.run(subject.calls[call].inputs);
    if (outputs.size() != expected[call].size()) fail("there are {} outputs", outputs.size());
    for (size_t k = 0; k < outputs.size(); ++k) compare(outputs[k], expected[call][k], call);
  }
}

template <class... Arguments>
bool driver_accepts(const char* library, const char* function, Arguments... arguments) {
  void* handle = dlopen(library, RTLD_NOW);
  void* address = handle == nullptr ? nullptr : dlsym(handle, function);
  return address != nullptr && reinterpret_cast<int (*)(Arguments...)>(address)(arguments...) == 0;
}

}  // namespace

std::optional<Failure> check(const Case& subject, const std::vector<int>& ranks,
                             const Setup& setup) {
  std::vector<std::vector<Expected>> expected;
  std::set<std::string> seen;
  for (const int rank : ranks) {
    try {
      if (expected.empty() && !setup.assemble) expected = reference(subject);
      const Program program = build(subject, rank, setup);
      if (!seen.insert(program.variants[0].code.bytes).second) continue;
      if (setup.assemble) {
        assemble(program.variants[0]);
      } else {
        run(subject, program, expected, setup);
      }
    } catch (const std::exception& error) {
      return Failure{rank, error.what()};
    }
  }
  return std::nullopt;
}

std::optional<std::string> missing_for(const Setup& setup) {
  unsigned platforms = 0;
  if (setup.assemble) {
    // NOLINTNEXTLINE(bugprone-command-processor): fixed text
    if (std::system("command -v ptxas >/dev/null") != 0) return "ptxas";
  } else if (setup.target.backend == Backend::cuda) {
    if (!driver_accepts("libcuda.so.1", "cuInit", 0U)) return "CUDA device";
  } else if (setup.target.backend == Backend::opencl) {
    void* none = nullptr;
    if (!driver_accepts("libOpenCL.so.1", "clGetPlatformIDs", 0U, none, &platforms)) {
      return "OpenCL platform";
    }
  }
  return std::nullopt;
}

}  // namespace ingot::testing
