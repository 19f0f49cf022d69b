#include "aot/tools/calibrate/sensitivity.h"

#include <algorithm>
#include <cmath>

#include "ir/error.h"
#include "ir/expressions.h"

namespace ingot {
namespace {

/// The float outputs. In place of one that a sort or an arg-max decides, which the least change
/// may rearrange, and of one that is not a float, what that was made from.
NodeIds find_watched(const Graph& graph, const std::vector<IntegerLayer>& layers) {
  std::vector<bool> is_layer(graph.size());
  for (const IntegerLayer& how : layers) is_layer[how.layer.node.number] = true;
  std::vector<bool> follows = is_layer;
  std::vector<bool> is_decided(graph.size());
  const std::vector<NodeIds> dependencies = dependencies_of(graph);
  for (const NodeId id : graph.ids()) {
    const Node& node = graph[id];
    const bool decides = node.is<node::Sort>() || node.is<node::Define>() ||
                         (node.is<node::Reduce>() && node.dtype == DType::i64);
    for (const NodeId operand : dependencies[id.number]) {
      if (!follows[operand.number] || is_layer[id.number]) continue;
      follows[id.number] = true;
      is_decided[id.number] = is_decided[id.number] || decides || is_decided[operand.number];
    }
  }
  std::vector<bool> is_wanted(graph.size());
  for (const Port& port : graph.outputs) is_wanted[port.node.number] = true;
  NodeIds watched;
  for (int i = graph.size(); i-- > 0;) {
    if (!is_wanted[i] || !follows[i]) continue;
    if (is_float(graph[{i}].dtype) && !is_storage_only(graph[{i}].dtype) && !is_decided[i]) {
      watched.push_back({i});
    } else {
      for (const NodeId operand : dependencies[i]) is_wanted[operand.number] = true;
    }
  }
  return watched;
}

Model with_switches(Model model, const std::vector<IntegerLayer>& layers) {
  Graph& graph = model.entries[0].graph;
  const NodeIds watched = find_watched(graph, layers);
  for (const NodeId id : watched)
    graph.output(fmt::format("watched {}", id.number), add_padding_for_output(graph, id));
  graph = quantize_layers(graph, layers, {DType::u8, true});
  return model;
}

class Search {
 public:
  Search(const Model& model, const std::vector<IntegerLayer>& layers,
         const std::vector<StoredCall>& calls, const SensitivityOptions& options)
      : options_(options),
        calls_(calls),
        layers_(layers.size()),
        first_watched_(model.entries[0].graph.outputs.size()),
        runner_(with_switches(model, layers), options.compile, options.compile.targets[0],
                options.session) {
    for (const StoredCall& call : calls) expected_.push_back(run(call, Dims(layers_, 0)));
  }

  Sensitivity run() && {
    result_.error = search(0, layers_);
    Dims switches(layers_, 1);
    for (const auto& [position, error] : result_.harmful) switches[position] = 0;
    if (!result_.harmful.empty()) result_.error = error_with(switches);
    return std::move(result_);
  }

 private:
  std::vector<Tensor> run(const StoredCall& call, const Dims& switches) {
    std::vector<Tensor> inputs = call.inputs;
    inputs.push_back(Tensor::of_integers(DType::boolean, {std::ssize(switches)}, switches));
    const std::vector<Tensor> outputs = runner_.run(0, inputs, call.symbols, false);
    return {outputs.begin() + static_cast<ptrdiff_t>(first_watched_), outputs.end()};
  }

  double error_with(const Dims& switches) {
    std::vector<double> errors(expected_[0].size());
    std::vector<double> powers(errors.size());
    for (size_t call = 0; call < calls_.size(); ++call) {
      const std::vector<Tensor> results = run(calls_[call], switches);
      for (size_t i = 0; i < results.size(); ++i) {
        const std::vector<double> actual = results[i].to_doubles();
        const std::vector<double> wanted = expected_[call][i].to_doubles();
        for (size_t k = 0; k < std::min(actual.size(), wanted.size()); ++k) {
          if (!std::isfinite(wanted[k])) continue;
          errors[i] += std::isfinite(actual[k]) ? std::pow(actual[k] - wanted[k], 2) : HUGE_VAL;
          powers[i] += wanted[k] * wanted[k];
        }
      }
    }
    double worst = 0;
    for (size_t i = 0; i < errors.size(); ++i)
      worst = std::max(worst, std::sqrt(errors[i] / (powers[i] > 0 ? powers[i] : 1)));
    return std::min<double>(worst, std::numeric_limits<float>::max());
  }

  /// Gives the error of the layers from `first` to below `end`.
  double search(size_t first, size_t end) {
    options_.progress(static_cast<int>(first));
    Dims switches(layers_, 0);
    std::ranges::fill(std::span(switches).subspan(first, end - first), 1);
    const double error = error_with(switches);
    if (error <= options_.tolerance) return error;
    if (end - first == 1) return result_.harmful[first] = error;
    search(first, (first + end) / 2);
    search((first + end) / 2, end);
    return error;
  }

  const SensitivityOptions& options_;
  const std::vector<StoredCall>& calls_;
  size_t layers_;
  size_t first_watched_;
  Runner runner_;
  std::vector<std::vector<Tensor>> expected_;  // by call
  Sensitivity result_;
};

}  // namespace

Sensitivity measure_sensitivity(const Model& model, const std::vector<IntegerLayer>& layers,
                                const std::vector<StoredCall>& calls,
                                const SensitivityOptions& options) {
  return Search(model, layers, calls, options).run();
}

}  // namespace ingot
