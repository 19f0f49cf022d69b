#include "aot/tools/verify/verify.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <memory>
#include <utility>

#include "aot/bundle/notes.h"
#include "aot/tools/run/run.h"
#include "aot/tools/verify/nodes.h"
#include "ir/error.h"
#include "passes/graph/integers.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/weights.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

/// One call, and what it should give.
struct Case : StoredCall {
  std::string name;
  std::vector<Tensor> expected;
  bool is_stored = false;  // or else the evaluator gave that
  bool is_seeded = false;  // so its indices may be out of range, and are then clamped
  /// What the model gives as its file has it, if the options have changed that.
  std::vector<Tensor> unquantized;
  std::map<std::string, Dims> counted_axes;  // of stored outputs
};

fs::path model_in(const fs::path& path) {
  if (fs::is_regular_file(path) && path.extension() == ".bundle")
    fail("{}: to check a finished bundle, use `ingot-run verify BUNDLE FOLDER`", path.string());
  if (!fs::is_directory(path)) return path;
  for (const char* name : {"model.onnx", "model.tflite", "model.json"}) {
    if (fs::exists(path / name)) return path / name;
  }
  fail("{}: this folder has no model.onnx, model.tflite or model.json", path.string());
}

/// Stored outputs have the sizes that the data gave them. Ours have a capacity, and their counts
/// follow as outputs of their own.
std::vector<Tensor> cut_to_counts(const Graph& graph, const Case& call, std::vector<Tensor> results,
                                  const std::vector<Tensor>& expected) {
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

/// Two calls of each entry: at the largest lengths, and at middling ones from the state that left.
std::vector<Case> seeded_cases(const Model& model) {
  std::vector<Case> cases;
  std::map<std::string, Tensor> states;
  for (int number = 0; number < 2 * std::ssize(model.entries); ++number) {
    const int entry = number / 2;
    const auto& [name, graph] = model.entries[entry];
    Case call{{entry}, fmt::format("{}, seeded call {}", printable(name), (number % 2) + 1)};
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
    call.expected = reference(graph, call);
    for (const State& state : graph.states)
      states[graph.inputs[state.input].name] = call.expected[state.output];
    cases.push_back(std::move(call));
  }
  return cases;
}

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

bool rounds_to_int8(const Model& model, std::optional<Precision> requested) {
  return std::ranges::any_of(model.entries, [&](const Entry& entry) {
    return rounds_to_int8(find_narrow_weights(compute_in_integers(entry.graph)), requested);
  });
}

bool uses(const Model& model, DType dtype) {
  return std::ranges::any_of(model.entries, [&](const Entry& entry) {
    return std::ranges::any_of(entry.graph.ids(),
                               [&](NodeId id) { return entry.graph[id].dtype == dtype; });
  });
}

/// Of those that the options name, for all nodes or for some.
std::optional<Precision> coarsest_precision(const PassOptions& options) {
  std::optional<Precision> coarsest = options.precision;
  for (const auto& [source, precision] : options.node_precisions) {
    if (precision != Precision::exact && coarsest != Precision::bf16)
      coarsest = precision == Precision::bf16 ? precision : std::max(coarsest, {precision});
  }
  return coarsest;
}

/// The verdicts on all outputs of a call.
struct Outcome {
  double error = 0;
  std::optional<double> movement;
  std::string problems;
};

Outcome judge_outputs(const Graph& graph, const Case& call, const std::vector<Tensor>& results,
                      const std::vector<Tensor>& expected, const Standard& standard) {
  constexpr int most_listed = 8;
  const std::vector<Tensor> actual = cut_to_counts(graph, call, results, expected);
  Judge judge(graph, call, standard);
  Outcome outcome;
  int wrong = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const Verdict verdict = judge.judge(i, actual[i], expected[i]);
    outcome.error = std::max(outcome.error, verdict.error);
    outcome.movement = std::max(outcome.movement, verdict.movement);
    if (verdict.problem.empty() || ++wrong > most_listed) continue;
    outcome.problems +=
        fmt::format("  output '{}' {}\n", printable(graph.outputs[i].name), verdict.problem);
  }
  if (wrong > most_listed) outcome.problems += fmt::format("  and {} more\n", wrong - most_listed);
  return outcome;
}

class Verifier {
 public:
  Verifier(const VerifyOptions& options, const std::string& path)
      : options_(options), path_(path), file_(model_in(path)) {}

  void run() {
    const std::vector<fs::path> sets = list_data_sets(path_);
    if (!options_.inputs.empty()) {
      check_given();
    } else if (sets.empty()) {
      adopt(import_model(file_, options_.import));
      for (const Case& call : seeded_cases(model_)) check_by_evaluator(call);
    } else {
      for (const fs::path& set : sets) check_stored(set);
    }
    if (failures_ > 0) fail("{}: {} of {} results are wrong", path_, failures_, checks_);
  }

 private:
  void adopt(const Imported& imported) {
    runners_.clear();
    model_ = imported_ = imported.model;
    compiling_ = options_.compile;
    const Quantized before =
        std::exchange(quantized_, quantize(model_, imported.hash, options_.quantize, compiling_));
    if (quantized_.notes != before.notes) fmt::print(stderr, "{}", quantized_.notes);
  }

  const Graph& graph_of(const Case& call) const { return model_.entries[call.entry].graph; }

  /// Takes tensors between the types that the model's file has and those of --integer-io.
  std::vector<Tensor> recoded(std::vector<Tensor> tensors, const std::vector<Port>& ports) const {
    for (size_t i = 0; i < std::min(tensors.size(), ports.size()); ++i) {
      const auto found = quantized_.ports.find(ports[i].name);
      if (found == quantized_.ports.end()) continue;
      const PortEncoding& encoding = found->second;
      Tensor& tensor = tensors[i];
      if (tensor.dtype == DType::f32) {
        tensor = encoding.quantize(tensor);
      } else if (tensor.dtype == encoding.dtype) {
        tensor = encoding.dequantize(tensor);
      }
    }
    return tensors;
  }

  std::optional<Unquantized> unquantized(StoredCall call) const {
    if (!quantized_.has_changed) return std::nullopt;
    const Graph& graph = imported_.entries[call.entry].graph;
    call.inputs = recoded(call.inputs, graph.inputs);
    return Unquantized{graph, std::move(call)};
  }

  void check_given() {
    const Imported imported = import_for(file_, options_.import, options_.inputs, "--input");
    Case call{{}, "the given inputs"};
    try {
      static_cast<StoredCall&>(call) = fit_named(imported, options_.inputs);
    } catch (const Error& error) {
      fail("--input: {}", error.what());
    }
    adopt(imported);
    call.inputs = recoded(call.inputs, graph_of(call).inputs);
    call.expected = reference(graph_of(call), call);
    check_by_evaluator(std::move(call));
  }

  void check_by_evaluator(Case call) {
    if (const auto before = unquantized(call))
      call.unquantized = reference(before->graph, before->call);
    check(call);
  }

  /// Data that cannot be read is often of a kind that the model is refused for, which says more.
  ImportOptions with_examples(const TensorSources& inputs) const {
    try {
      ImportOptions import = options_.import;
      import.examples = examples_of(inputs);
      return import;
    } catch (const Error& unreadable) {
      try {
        import_model(file_, options_.import);
      } catch (const Error& refusal) {
        fail("{}\n{}", refusal.what(), unreadable.what());
      }
      throw;
    }
  }

  Case read_case(const fs::path& set) {
    const TensorSources stored = open_data_set(set, "input");
    const ImportOptions import = with_examples(stored);
    const Imported imported = import_model(file_, import);
    Case call;
    std::vector<std::optional<Tensor>> expected;
    try {
      call = {fit_inputs(imported, import, stored), set.filename().string(), {}, true};
      call.counted_axes = declaration_of(imported, call.entry).counted_axes;
      expected = fit_outputs(imported, import, call, open_data_set(set, "output"));
    } catch (const Error& error) {
      fail_at(set, error);
    }
    // Stored inputs give sizes and bound values, so one data set's code may not serve the next.
    const Graph& graph = imported.model.entries[call.entry].graph;
    const bool binds = graph.inputs.size() - graph.states.size() < stored.size();
    if (binds || imported_.entries.empty() ||
        to_string(graph) != to_string(imported_.entries[call.entry].graph))
      adopt(imported);
    std::vector<Tensor> evaluated;
    for (const std::optional<Tensor>& value : expected) {
      if (!value && evaluated.empty()) evaluated = reference(graph, call);
      call.expected.push_back(value ? *value : evaluated[call.expected.size()]);
    }
    return call;
  }

  void check_stored(const fs::path& set) {
    Case call = read_case(set);
    call.inputs = recoded(call.inputs, graph_of(call).inputs);
    // Stored outputs prove little of a model that rounds to bytes, so the evaluator is asked too.
    if (quantized_.has_changed || (!options_.tolerance && rounds_integer_sums(graph_of(call)))) {
      Case strict{call, call.name + " by the evaluator", reference(graph_of(call), call)};
      strict.counted_axes = call.counted_axes;
      if (quantized_.has_changed) strict.unquantized = call.expected;
      check(strict);
    }
    if (quantized_.has_changed) return;
    call.expected = recoded(call.expected, graph_of(call).outputs);
    check(call);
  }

  Standard standard_for(const Case& call, const Target& target) const {
    const std::optional<Precision> coarsest = coarsest_precision(compiling_);
    return {.tolerance = options_.tolerance.value_or(default_tolerance(model_, compiling_, target)),
            .is_fixed = options_.tolerance.has_value(),
            .options = &compiling_,
            .has_16_bit_operands = target.is_gpu() || (call.is_stored && uses(model_, DType::f16)),
            .has_int8_operands = !target.is_gpu() && rounds_to_int8(model_, coarsest),
            .has_float_sums = call.is_stored};
  }

  void check(const Case& call) {
    for (size_t t = 0; t < compiling_.targets.size(); ++t) {
      if (t == runners_.size())
        runners_.emplace_back(model_, compiling_, compiling_.targets[t], options_.session);
      check(call, runners_[t], compiling_.targets[t]);
    }
  }

  void check(const Case& call, Runner& runner, const Target& target) {
    const Graph& graph = graph_of(call);
    const std::vector<Tensor> results =
        runner.run(call.entry, call.inputs, call.symbols, !call.is_seeded);
    Standard standard = standard_for(call, target);
    Outcome outcome = judge_outputs(graph, call, results, call.expected, standard);
    std::string summary = fmt::format("error {:.2g}", outcome.error);
    if (outcome.movement)
      summary += fmt::format(", where rounding moves the reference by {:.2g}", *outcome.movement);

    std::optional<NodeResults> found;
    const auto nodes = [&]() -> const NodeResults& {
      if (found) return *found;
      return found.emplace(model_, unquantized(call), call, compiling_, target, options_.session);
    };
    standard.has_float_sums = false;
    if (!outcome.problems.empty()) {
      const std::string culprit = nodes().first_wrong(standard);
      outcome.problems += culprit.empty() ? without_culprit(call, results, standard) : culprit;
    }
    if (!call.unquantized.empty()) {
      const Outcome loss = judge_outputs(graph, call, recoded(results, graph.outputs),
                                         call.unquantized, {standard.tolerance, true});
      summary += fmt::format("; {:.2g} from the float model", loss.error);
      if (options_.tolerance && outcome.problems.empty() && !loss.problems.empty())
        outcome.problems = loss.problems + nodes().first_moved(standard.tolerance);
    }
    fmt::print("{}  {}, {}: {}\n{}", outcome.problems.empty() ? "ok   " : "WRONG", runner.name(),
               call.name, summary, outcome.problems);
    if (options_.lists_layers) fmt::print("{}", nodes().table());
    ++checks_;
    if (!outcome.problems.empty()) ++failures_;
  }

  const char* without_culprit(const Case& call, const std::vector<Tensor>& results,
                              const Standard& standard) const {
    const Graph& graph = graph_of(call);
    if (call.is_stored &&
        judge_outputs(graph, call, results, reference(graph, call), standard).problems.empty()) {
      return "  every node agrees with Ingot's evaluator, so the fault lies in the stored outputs "
             "or in reading the model\n";
    }
    return "  every node is right when it is stored by itself, so the fault lies in fusing them\n";
  }

  const VerifyOptions& options_;
  std::string path_;
  fs::path file_;
  Model imported_;
  Model model_;  // that, quantized as the options say
  Quantized quantized_;
  CompileOptions compiling_;
  std::vector<Runner> runners_;  // for `model_`, by target
  int checks_ = 0;
  int failures_ = 0;
};

}  // namespace

double default_tolerance(const Model& model, const PassOptions& options, const Target& target) {
  const std::optional<Precision> precision = coarsest_precision(options);
  const bool in_int8 = rounds_to_int8(model, precision);
  // These have three bits fewer than f16, which is what a GPU takes in place of int8.
  if (precision == Precision::bf16 || uses(model, DType::bf16) || (in_int8 && !target.is_gpu()))
    return 8e-2;
  const bool is_reduced = precision.value_or(Precision::exact) != Precision::exact;
  return is_reduced || in_int8 || uses(model, DType::f16) ? 1e-2 : 1e-3;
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
