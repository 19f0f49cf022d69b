#include "aot/tools/verify/verify.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <memory>

#include "aot/bundle/notes.h"
#include "aot/io/tensor_file.h"
#include "aot/session/compare.h"
#include "aot/tools/run/run.h"
#include "aot/tools/verify/runner.h"
#include "aot/tools/verify/stored.h"
#include "ir/error.h"
#include "ir/evaluate.h"
#include "passes/graph/integers.h"
#include "passes/graph/precision.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/weights.h"
#include "passes/legalize/expand.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

/// One call, and what it should give.
struct Case {
  std::string name;
  int entry = 0;
  std::vector<Tensor> inputs;
  std::vector<int64_t> symbols;
  std::vector<Tensor> expected;
  std::vector<double> tolerances;  // for each output, if not the usual one
  bool is_seeded = false;          // so its indices may be out of range, and are then clamped
  std::map<std::string, Dims> counted_axes;  // of stored outputs
};

/// With the exact integer sums that compiled code has, and with its roundings written out.
Graph as_arithmetic(const Graph& graph) { return expand_quantization(compute_in_integers(graph)); }

/// What a graph should give. Models in f16 or bf16 compute in f32 here too.
std::vector<Tensor> reference(const Graph& graph, const std::vector<Tensor>& inputs,
                              const std::vector<int64_t>& symbols) {
  return evaluate(settle_precision(as_arithmetic(graph), std::nullopt), inputs, {symbols});
}

fs::path model_in(const fs::path& path) {
  if (!fs::is_directory(path)) return path;
  for (const char* name : {"model.onnx", "model.tflite", "model.json"}) {
    if (fs::exists(path / name)) return path / name;
  }
  fail("{}: this folder has no model.onnx, model.tflite or model.json", path.string());
}

std::vector<fs::path> data_sets_in(const fs::path& path) {
  std::vector<fs::path> sets;
  if (!fs::is_directory(path)) return sets;
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    if (entry.path().filename().string().starts_with("test_data_set_"))
      sets.push_back(entry.path());
  }
  std::ranges::sort(sets, {},
                    [](const fs::path& set) { return std::pair(set.native().size(), set); });
  return sets;
}

/// An output that is a sequence counts as its tensors.
std::vector<Tensor> read_numbered(const fs::path& folder, std::string_view kind) {
  std::vector<Tensor> tensors;
  for (int number = 0;; ++number) {
    fs::path file = folder / fmt::format("{}_{}.pb", kind, number);
    if (!fs::exists(file) && !fs::exists(file.replace_extension(".npy"))) return tensors;
    if (kind == "input") {
      tensors.push_back(read_tensor(file.string()));
    } else {
      std::ranges::move(read_tensors(file.string()), std::back_inserter(tensors));
    }
  }
}

/// Stored outputs have the sizes that the data gave them. Ours have a capacity, and their counts
/// follow as outputs of their own.
std::vector<Tensor> cut_to_counts(const Graph& graph, const Case& call,
                                  std::vector<Tensor> results) {
  const std::vector<Tensor>& expected = call.expected;
  for (size_t i = 0; i < expected.size(); ++i) {
    const size_t port =
        std::ranges::find(graph.outputs, graph.outputs[i].name + ".count", &Port::name) -
        graph.outputs.begin();
    const auto counted = call.counted_axes.find(graph.outputs[i].name);
    if (port < expected.size() || counted == call.counted_axes.end()) continue;
    const Dims counts = results.at(port).to_integers();
    for (size_t k = 0; k < counts.size(); ++k) {
      int64_t& extent = results[i].shape[counted->second[k]];
      extent = std::clamp<int64_t>(counts[k], 0, extent);
    }
  }
  // A state is as large as it can get, and its stored value as large as this call makes it.
  for (const State& state : graph.states) {
    if (state.output >= std::ssize(expected)) continue;
    const Dims& stored = expected[state.output].shape;
    if (std::ranges::equal(stored, results[state.output].shape, std::less_equal()))
      results[state.output].shape = stored;
  }
  results.resize(expected.size());
  return results;
}

/// Integer sums differ from the float ones that a stored result was made with by a rounding error.
/// Where a layer rounds its result to 8 bits, that is enough to move a value by a whole step.
bool rounds_integer_sums(const Graph& graph) {
  bool has_sums = false;
  for (const NodeId id : graph.ids()) {
    const auto* map = graph[id].as<node::Map>();
    if (has_sums && map && map->op == Op::round) return true;
    has_sums = has_sums || (graph[id].is<node::Contract>() && graph[id].dtype == DType::i32);
  }
  return false;
}

/// How far such a model may be from outputs that were stored by rounding at every layer: 3% of the
/// range of them all. It is given as a fraction of each output's own largest value.
std::vector<double> tolerances_for_steps(const std::vector<Tensor>& expected) {
  std::vector<double> tolerances;
  double low = 0;
  double high = 0;
  for (const Tensor& tensor : expected) {
    double largest = 0;
    for (const double value :
         is_float(tensor.dtype) ? tensor.to_doubles() : std::vector<double>{}) {
      if (!std::isfinite(value)) continue;
      low = std::min(low, value);
      high = std::max(high, value);
      largest = std::max(largest, std::abs(value));
    }
    tolerances.push_back(largest > 0 ? 1 / largest : 1);
  }
  for (double& tolerance : tolerances) tolerance *= 0.03 * (high - low);
  return tolerances;
}

/// Two calls of each entry: at the largest lengths, and at middling ones from the state that left.
std::vector<Case> seeded_cases(const Model& model) {
  std::vector<Case> cases;
  std::map<std::string, Tensor> states;
  for (int number = 0; number < 2 * std::ssize(model.entries); ++number) {
    const int entry = number / 2;
    const auto& [name, graph] = model.entries[entry];
    Case call{fmt::format("{}, seeded call {}", printable(name), (number % 2) + 1), entry};
    call.is_seeded = true;
    for (const Symbol& s : model.symbols)
      call.symbols.push_back(number % 2 == 0 ? s.high : (s.low + s.high) / 2);
    for (const Port& port : graph.inputs) {
      Dims shape;
      for (const Index& extent : graph[port.node].shape) {
        shape.push_back(extent.evaluate([&](const Variable& v) { return call.symbols.at(v.id); }));
      }
      call.inputs.push_back(
          seeded_tensor(graph[port.node].dtype, shape, (number * 1000) + call.inputs.size() + 1));
    }
    for (const auto& [input, output, initial] : graph.states) {
      Tensor& value = call.inputs[input];
      value = states
                  .try_emplace(graph.inputs[input].name,
                               initial.value_or(Tensor::splat({value.dtype, 0}, value.shape)))
                  .first->second;
    }
    call.expected = reference(graph, call.inputs, call.symbols);
    for (const State& state : graph.states)
      states[graph.inputs[state.input].name] = call.expected[state.output];
    cases.push_back(std::move(call));
  }
  return cases;
}

class Verifier {
 public:
  Verifier(const VerifyOptions& options, const std::string& path)
      : options_(options), path_(path), file_(model_in(path)) {}

  void run() {
    const std::vector<fs::path> sets = data_sets_in(path_);
    for (const fs::path& set : sets) check_stored(set);
    if (sets.empty()) {
      model_ = import_model(file_, options_.import).model;
      for (const Case& call : seeded_cases(model_)) check(call, true);
    }
    if (failures_ > 0) fail("{}: {} of {} results are wrong", path_, failures_, checks_);
  }

 private:
  /// Data that cannot be read is often of a kind that the model is refused for, which says more.
  std::vector<Tensor> stored_inputs(const fs::path& set) const {
    try {
      return read_numbered(set, "input");
    } catch (const Error& unreadable) {
      try {
        import_model(file_, options_.import);
      } catch (const Error& refusal) {
        fail("{}\n{}", refusal.what(), unreadable.what());
      }
      throw;
    }
  }

  void check_stored(const fs::path& set) {
    const std::vector<Tensor> stored = stored_inputs(set);
    ImportOptions import = options_.import;
    for (const Tensor& tensor : stored) import.examples.emplace_back("", tensor);
    Imported imported = import_model(file_, import);
    Case call{set.filename().string()};
    const std::vector<Tensor> outputs = read_numbered(set, "output");
    std::vector<std::optional<Tensor>> expected;
    try {
      const auto [entry, inputs, symbols] = fit_inputs(imported, import, stored);
      call = {call.name, entry, inputs, symbols};
      call.counted_axes = declaration_of(imported, entry).counted_axes;
      expected = fit_outputs(imported, import, entry, outputs);
    } catch (const Error& error) {
      fail("{}: {}", set.string(), error.what());
    }
    // Stored inputs give sizes and bound values, so one data set's code may not serve the next.
    const Graph& graph = imported.model.entries[call.entry].graph;
    const bool binds = graph.inputs.size() - graph.states.size() < stored.size();
    if (binds || model_.entries.empty() ||
        to_string(graph) != to_string(model_.entries[call.entry].graph))
      runners_.clear();
    model_ = std::move(imported.model);
    const Graph& kept = model_.entries[call.entry].graph;
    std::vector<Tensor> evaluated;
    for (const std::optional<Tensor>& value : expected) {
      if (!value && evaluated.empty()) evaluated = reference(kept, call.inputs, call.symbols);
      call.expected.push_back(value ? *value : evaluated[call.expected.size()]);
    }
    // So loose a comparison proves little by itself, and the evaluator adds a strict one.
    if (!options_.tolerance && model_.symbols.empty() && rounds_integer_sums(as_arithmetic(kept))) {
      check({call.name + " by the evaluator",
             call.entry,
             call.inputs,
             {},
             reference(kept, call.inputs, {})},
            true);
      call.tolerances = tolerances_for_steps(call.expected);
    }
    check(call, false);
  }

  double tolerance(const Target& target) const {
    return options_.tolerance.value_or(
        default_tolerance(model_, options_.compile.precision, target));
  }

  void check(const Case& call, bool is_by_evaluator) {
    const std::vector<Target>& targets = options_.compile.targets;
    const Graph& graph = model_.entries[call.entry].graph;

    for (size_t t = 0; t < targets.size(); ++t) {
      if (t == runners_.size())
        runners_.emplace_back(model_, options_.compile, targets[t], options_.session);
      const std::vector<Tensor> results = cut_to_counts(
          graph, call, runners_[t].run(call.entry, call.inputs, call.symbols, !call.is_seeded));
      double error = 0;
      std::string problems;
      constexpr int most_listed = 8;
      int wrong = 0;
      for (size_t i = 0; i < results.size(); ++i) {
        const double allowed = call.tolerances.empty() ? tolerance(targets[t]) : call.tolerances[i];
        const Comparison comparison = compare(results[i], call.expected[i], allowed);
        error = std::max(error, comparison.error);
        if (comparison.problem.empty() || ++wrong > most_listed) continue;
        problems +=
            fmt::format("  output '{}' {}\n", printable(graph.outputs[i].name), comparison.problem);
      }
      if (wrong > most_listed) problems += fmt::format("  and {} more\n", wrong - most_listed);
      if (!problems.empty() && is_by_evaluator) problems += find_culprit(call, targets[t]);
      fmt::print("{}  {}, {}: error {:.2g}\n{}", problems.empty() ? "ok   " : "WRONG",
                 runners_[t].name(), call.name, error, problems);
      ++checks_;
      if (!problems.empty()) ++failures_;
    }
  }

  /// Runs the model again with the result of each of its nodes made an output.
  std::string find_culprit(const Case& call, const Target& target) const {
    Graph graph = model_.entries[call.entry].graph;
    graph.states.clear();
    graph.outputs.clear();
    for (const NodeId id : graph.ids()) {
      const Node& node = graph[id];
      const bool is_last =
          id.number + 1 == graph.size() || graph[{id.number + 1}].source != node.source;
      if (is_last && !node.operands.empty() && !node.is<node::Loop>())
        graph.output(std::to_string(id.number), id);
    }
    Runner runner({{{"main", graph}}, model_.symbols}, options_.compile, target, options_.session);
    const std::vector<Tensor> actual = runner.run(0, call.inputs, call.symbols, false);
    const std::vector<Tensor> expected = reference(graph, call.inputs, call.symbols);
    for (size_t i = 0; i < actual.size(); ++i) {
      const std::string problem = compare(actual[i], expected[i], tolerance(target)).problem;
      if (problem.empty()) continue;
      return fmt::format("  the first node that is wrong is '{}': it {}\n",
                         printable(graph[graph.outputs[i].node].source), problem);
    }
    return "  every node is right when it is stored by itself, so the fault lies in fusing them\n";
  }

  const VerifyOptions& options_;
  std::string path_;
  fs::path file_;
  Model model_;
  std::vector<Runner> runners_;  // for `model_`, by target
  int checks_ = 0;
  int failures_ = 0;
};

/// Whether a product with quantized weights may round its other operand to int8.
bool rounds_to_int8(const Graph& graph, std::optional<Precision> requested) {
  return std::ranges::any_of(graph.ids(), [&](NodeId id) {
    if (const auto* loop = graph[id].as<node::Loop>())
      return rounds_to_int8(*loop->body, requested);
    const auto* product = graph[id].as<node::Contract>();
    const auto is_quantized = [&](NodeId operand) {
      while (is_map(graph[operand], Op::convert)) operand = graph[operand].operands[0];
      return is_weight_matrix(graph[operand]);
    };
    return product && requested.value_or(product->precision) == Precision::int8 &&
           std::ranges::any_of(graph[id].operands, is_quantized);
  });
}

}  // namespace

double default_tolerance(const Model& model, std::optional<Precision> precision,
                         const Target& target) {
  const auto uses = [&](DType dtype) {
    return std::ranges::any_of(model.entries, [&](const Entry& entry) {
      return std::ranges::any_of(entry.graph.ids(),
                                 [&](NodeId id) { return entry.graph[id].dtype == dtype; });
    });
  };
  const bool in_int8 = std::ranges::any_of(model.entries, [&](const Entry& entry) {
    return rounds_to_int8(find_narrow_weights(entry.graph), precision);
  });
  // These have three bits fewer than f16, which is what a GPU takes in place of int8.
  if (precision == Precision::bf16 || uses(DType::bf16) || (in_int8 && !target.is_gpu()))
    return 8e-2;
  const bool is_reduced = precision.value_or(Precision::exact) != Precision::exact;
  return is_reduced || in_int8 || uses(DType::f16) ? 1e-2 : 1e-3;
}

void verify_models(const VerifyOptions& options) {
  if (options.paths.size() == 1) return Verifier(options, options.paths[0]).run();
  int failures = 0;
  std::unique_ptr<Verifier> last;  // keeps the device open, which takes longer than most checks
  for (const std::string& path : options.paths) {
    fmt::print("{}\n", printable(path));
    try {
      auto verifier = std::make_unique<Verifier>(options, path);
      verifier->run();
      last = std::move(verifier);
    } catch (const Error& error) {
      fmt::print("error: {}\n", error.what());
      ++failures;
    }
  }
  if (failures > 0) fail("{} of {} models were refused or wrong", failures, options.paths.size());
}

}  // namespace ingot
