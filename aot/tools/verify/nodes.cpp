#include "aot/tools/verify/nodes.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "aot/bundle/notes.h"
#include "ir/constants.h"
#include "ir/error.h"
#include "passes/graph/magnitudes.h"
#include "passes/graph/rewrite.h"
#include "passes/quantize/layers.h"

namespace ingot {
namespace {

/// The outputs are the last node of each source node that depends on an input. They have the same
/// names before quantization and after.
Graph with_node_outputs(const Graph& model) {
  Graph graph = without_dead_nodes(model);
  graph.states.clear();
  graph.outputs.clear();
  const std::vector<std::optional<double>> stored = find_stored_sizes(graph);
  std::map<std::string, int> counts;
  for (const NodeId id : graph.ids()) {
    const Node& node = graph[id];
    if (stored[id.number] || node.operands.empty() || node.is<node::Loop>()) continue;
    if (!graph.outputs.empty() && graph[graph.outputs.back().node].source == node.source) {
      graph.outputs.back().node = id;
    } else {
      graph.output(fmt::format("{} {}", ++counts[node.source], printable(node.source)), id);
    }
  }
  // Each is a copy, so that the node itself is still stored as narrowly as its readers allow.
  for (Port& port : graph.outputs) port.node = graph.keep(add_padding_for_output(graph, port.node));
  return graph;
}

/// The source nodes of the products that multiply what `copy` is a copy of.
std::set<std::string> products_reading(const Graph& graph, NodeId copy) {
  const auto origin = [&](NodeId id) {
    while (graph[id].is<node::View>()) id = graph[id].operands[0];
    return id;
  };
  const auto is_it = [&](NodeId operand) { return origin(operand) == origin(copy); };
  std::set<std::string> names;
  for (const NodeId id : graph.ids()) {
    if (multiplies(graph[id]) && std::ranges::any_of(graph[id].operands, is_it))
      names.insert(graph[id].source);
  }
  return names;
}

/// As `compare` has it, but for integers too.
double error_of(const Tensor& actual, const Tensor& expected) {
  if (!is_integer(expected.dtype) || is_storage_only(expected.dtype) ||
      actual.dtype != expected.dtype) {
    return compare(actual, expected, 0).error;
  }
  return compare(convert(actual, DType::f64), convert(expected, DType::f64), 0).error;
}

}  // namespace

NodeResults::NodeResults(const Model& model, const std::optional<Unquantized>& unquantized,
                         const StoredCall& call, const CompileOptions& compiling,
                         const Target& target, const SessionOptions& session)
    : call_(call), graph_(with_node_outputs(model.entries[call.entry].graph)) {
  if (graph_.outputs.empty()) return;
  Runner runner({{{"main", graph_}}, model.symbols}, compiling, target, session);
  actual_ = runner.run(0, call.inputs, call.symbols, false);
  expected_ = reference(graph_, call);
  if (!unquantized) return;
  const Graph before = with_node_outputs(unquantized->graph);
  std::map<std::string, Tensor> by_name;
  for (Tensor& value : reference(before, unquantized->call))
    by_name.emplace(before.outputs[by_name.size()].name, std::move(value));
  for (const Port& port : graph_.outputs) {
    const auto found = by_name.find(port.name);
    const bool is_alike = found != by_name.end() && found->second.dtype == graph_[port.node].dtype;
    unquantized_.push_back(is_alike ? std::optional(found->second) : std::nullopt);
  }
}

const std::string& NodeResults::name_of(size_t output) const {
  return graph_[graph_.outputs[output].node].source;
}

/// A value overflows as it is stored for a product, or else as the product reads it.
std::string NodeResults::advice_on_overflow(size_t output) const {
  for (size_t i = 0; i <= output; ++i) {
    double peak = 0;
    for (const double x :
         is_float(expected_[i].dtype) ? expected_[i].to_doubles() : std::vector<double>())
      peak = std::isfinite(x) ? std::max(peak, std::abs(x)) : peak;
    if (peak <= largest_f16) continue;
    std::string flags;
    const std::set<std::string> readers = products_reading(graph_, graph_.outputs[i].node);
    if (i < output && !readers.contains(name_of(output))) continue;
    for (const std::string& name : readers)
      flags += fmt::format(" --precision '{}=f32'", printable(name));
    if (flags.empty()) continue;
    return fmt::format(
        "  '{}' reaches {:.3g}, and f16 ends at {}: add{}, or let --calibration find all such "
        "nodes\n",
        printable(name_of(i)), peak, largest_f16, flags);
  }
  return "";
}

std::string NodeResults::first_wrong(const Standard& standard) const {
  Judge judge(graph_, call_, standard);
  for (size_t i = 0; i < actual_.size(); ++i) {
    const Verdict verdict = judge.judge(i, actual_[i], expected_[i]);
    if (verdict.problem.empty()) continue;
    const bool overflows = std::isinf(verdict.error) && standard.has_16_bit_operands;
    return fmt::format("  the first node that is wrong is '{}': it {}\n{}", printable(name_of(i)),
                       verdict.problem, overflows ? advice_on_overflow(i) : "");
  }
  return "";
}

std::string NodeResults::first_moved(double tolerance) const {
  for (size_t i = 0; i < unquantized_.size(); ++i) {
    const std::optional<Tensor>& before = unquantized_[i];
    const std::string problem = before ? compare(actual_[i], *before, tolerance).problem : "";
    if (problem.empty()) continue;
    return fmt::format("  the first node that is as far from the float model is '{}': it {}\n",
                       printable(name_of(i)), problem);
  }
  return "";
}

std::string NodeResults::table() const {
  std::string text =
      fmt::format("  {:>8}{}  node\n", "error", unquantized_.empty() ? "" : "  from float");
  for (size_t i = 0; i < actual_.size(); ++i) {
    text += fmt::format("  {:>8.2g}", error_of(actual_[i], expected_[i]));
    if (!unquantized_.empty()) {
      const std::optional<Tensor>& before = unquantized_[i];
      text += fmt::format("  {:>10}",
                          before ? fmt::format("{:.2g}", error_of(actual_[i], *before)) : "");
    }
    text += fmt::format("  {}\n", printable(name_of(i)));
  }
  return text;
}

}  // namespace ingot
