#include "tests/random/reference.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "ir/error.h"
#include "passes/legalize/expand.h"

namespace ingot::testing {
namespace {

using Estimates = std::vector<Estimate>;

/// On each element's estimated error, since the evaluator rounds as well.
constexpr double margin = 3;
/// Generated code may flush what is subnormal, before an outlier multiplies it.
constexpr double negligible = 1e-30;

/// Makes the calls in order, passing the states on.
template <class Evaluate>
std::vector<Estimates> make_calls(const Case& subject, Evaluate evaluate_call) {
  const Graph& graph = subject.model.entries[0].graph;
  std::map<int, Estimate> states;  // by input port
  for (const State& state : graph.states) {
    const Node& node = graph[graph.inputs[state.input].node];
    states[state.input] =
        Estimate::exact(state.initial.value_or(Tensor::splat({node.dtype}, bounds(node.shape))));
  }
  std::vector<Estimates> calls;
  for (const Invocation& call : subject.calls) {
    Estimates inputs;
    for (const Tensor& input : call.inputs) inputs.push_back(Estimate::exact(input));
    for (const auto& [port, value] : states) inputs.insert(inputs.begin() + port, value);
    calls.push_back(evaluate_call(graph, inputs, Bindings{.symbols = call.symbols}));
    for (const State& state : graph.states) states[state.input] = calls.back()[state.output];
  }
  return calls;
}

Estimates values_alone(const Graph& graph, const Estimates& inputs, const Bindings& bindings) {
  std::vector<Tensor> values;
  for (const Estimate& input : inputs) values.push_back(input.value);
  Estimates outputs;
  for (const Tensor& output : evaluate(graph, values, bindings)) outputs.push_back({output});
  return outputs;
}

bool agree(double got, double want, double allowed) {
  if (std::isnan(want)) return std::isnan(got);
  return got == want || std::isinf(allowed) || std::abs(got - want) <= allowed;
}

}  // namespace

Reference::Reference(const Case& subject)
    : subject_(subject), values_(make_calls(subject, values_alone)) {}

void Reference::compare(size_t call, const std::vector<Tensor>& outputs) {
  const Graph& graph = subject_.model.entries[0].graph;
  if (outputs.size() != graph.outputs.size() - graph.states.size()) {
    fail("there are {} outputs", outputs.size());
  }
  auto output = outputs.begin();
  for (int port = 0; port < std::ssize(graph.outputs); ++port) {
    const bool is_state = std::ranges::count(graph.states, port, &State::output) > 0;
    if (!is_state) compare_output(call, port, *output++);
  }
}

std::vector<double> Reference::rounding_errors(size_t call, int port) {
  if (analysed_.empty()) {
    analysed_ = make_calls(subject_, [&](const Graph& graph, const auto&... arguments) {
      return estimate(expand_quantization(graph), arguments..., subject_.rounding);
    });
  }
  return analysed_[call][port].error.to_doubles();
}

void Reference::compare_output(size_t call, int port, const Tensor& actual) {
  const std::string name =
      fmt::format("call {}: {}", call, subject_.model.entries[0].graph.outputs[port].name);
  const Tensor& expected = values_[call][port].value;
  if (actual.dtype != expected.dtype || actual.shape != expected.shape) {
    fail("{} is {}{}, not {}{}", name, to_string(actual.dtype), to_string(to_shape(actual.shape)),
         to_string(expected.dtype), to_string(to_shape(expected.shape)));
  }
  const std::vector<double> got = actual.to_doubles();
  const std::vector<double> want = expected.to_doubles();
  const double tolerance = subject_.tolerances[port];
  double shared = 0;  // what every element is allowed
  for (const double value : subject_.ill_conditioned ? std::span<const double>() : want) {
    if (!std::isfinite(value)) fail("{} has {} in its reference", name, value);
    shared = std::max(shared, tolerance * std::abs(value));
  }
  std::vector<int64_t> wrong;
  for (int64_t position = 0; position < std::ssize(want); ++position) {
    if (!agree(got[position], want[position], shared)) wrong.push_back(position);
  }
  if (wrong.empty()) return;

  const std::vector<double> errors = rounding_errors(call, port);
  const auto allowed = [&](int64_t position) {
    return tolerance == 0 ? 0 : std::max(shared, (margin * errors[position]) + negligible);
  };
  std::erase_if(wrong, [&](int64_t at) { return agree(got[at], want[at], allowed(at)); });
  if (wrong.empty()) return;
  fail("{}{} is {}, not {} ± {:.2g}; {} of {} are wrong", name,
       to_string(unflatten(wrong[0], expected.shape)), got[wrong[0]], want[wrong[0]],
       allowed(wrong[0]), wrong.size(), want.size());
}

}  // namespace ingot::testing
