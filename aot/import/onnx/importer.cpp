#include "aot/import/onnx/importer.h"

#include <fmt/format.h>

#include <algorithm>

#include "aot/import/onnx/operators.h"
#include "aot/import/source/advice.h"
#include "aot/import/source/patterns.h"

namespace ingot::onnx {
namespace {

bool is_given(const std::string& name, const ImportOptions& options) {
  return options.bindings.contains(name) ||
         std::ranges::any_of(options.states, [&](const StatePair& pattern) {
           return paired_output(pattern, name).has_value();
         });
}

/// An input that has an initializer is a weight, unless an option gives it another value.
std::vector<DeclaredInput> declare_inputs(const GraphProto& graph, const ImportOptions& options) {
  std::vector<DeclaredInput> declared;
  for (const ValueInfoProto& input : graph.inputs) {
    if (graph.initializers.contains(input.name) && !is_given(input.name, options)) continue;
    try {
      if (!input.is_tensor) fail("sequences and maps are not supported as inputs");
      if (std::ranges::count(declared, input.name, &DeclaredInput::name) > 0)
        fail("it is declared twice");
      declared.push_back({input.name, to_dtype(input.element_type), input.dims});
    } catch (const Error& error) {
      fail("input '{}': {}", input.name, error.what());
    }
  }
  return declared;
}

/// The outputs that have the type of some input, and so could be its next value.
std::vector<DeclaredInput> declare_outputs(const GraphProto& graph) {
  std::vector<DeclaredInput> declared;
  for (const ValueInfoProto& output : graph.outputs) {
    const auto input =
        std::ranges::find(graph.inputs, output.element_type, &ValueInfoProto::element_type);
    if (input != graph.inputs.end() && input->is_tensor &&
        !graph.initializers.contains(input->name))
      declared.push_back({output.name, to_dtype(output.element_type), output.dims});
  }
  return declared;
}

bool has_tensor(const GraphProto& graph, const std::string& name) {
  const auto computes_it = [&](const NodeProto& node) {
    return std::ranges::count(node.outputs, name) > 0;
  };
  return std::ranges::any_of(graph.nodes, computes_it) || graph.initializers.contains(name) ||
         std::ranges::count(graph.inputs, name, &ValueInfoProto::name) > 0;
}

/// Makes outputs of the tensors that --keep names, and drops the other nodes before their operators
/// are looked at. Where entry points share states, all outputs stay until those are paired up.
void choose_outputs(GraphProto& graph, const ImportOptions& options) {
  std::vector<ValueInfoProto> chosen;
  for (const Kept& kept : options.kept) {
    if (has_tensor(graph, kept.name)) chosen.push_back({kept.name});
  }
  if (chosen.empty()) return;
  for (const ValueInfoProto& output : graph.outputs) {
    const auto may_be_state = [&](const StatePair& pattern) {
      return options.entries.size() > 1 || matches(pattern.second, output.name);
    };
    if (std::ranges::any_of(options.states, may_be_state) &&
        std::ranges::count(options.kept, output.name, &Kept::name) == 0)
      chosen.push_back(output);
  }
  graph.outputs = std::move(chosen);
  drop_unused_nodes(graph);
}

void add_outputs(Graph& graph, const GraphProto& proto, const Items& results) {
  if (results.empty()) fail("the model has no outputs");
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string& name = proto.outputs[i].name;
    if (!results[i].is_present())
      fail("output '{}' is an empty optional, which is not supported", name);
    if (results[i].packed)
      fail("output '{}' is a sequence of variable length, which is not supported", name);
    if (!results[i].sequence) graph.output(name, results[i].as_tensor().id());
    const Values elements = results[i].sequence.value_or(Values{});
    for (size_t k = 0; k < elements.size(); ++k)
      graph.output(fmt::format("{}.{}", name, k), elements[k].id());
  }
}

void note_missing_limits(Translation& translation, const Graph& graph) {
  for (const auto& [node, ports] : translation.sizes.unlimited) {
    std::string message = fmt::format(
        "node '{}': the data decides a size, and nothing in the model bounds it\n"
        "  give the most that it may be with --limit {}, or with --limit N for all such sizes",
        node, quoted_for_shell(node + "=N"));
    if (!ports.empty())
      message += fmt::format("\n  it comes from input '{}'", graph.inputs[ports[0]].name);
    translation.problems.emplace_back(message + advise_binding(graph, ports), ports);
  }
}

/// The graph is of no use if the translation then has problems.
Graph translate(Translation& translation, Declaration& declared) {
  Graph graph;
  Region region(graph, translation.sizes);
  Scope scope(translation, region);
  for (const ResolvedInput& input : declared.inputs) {
    graph.source = input.name;
    scope.define(input.name, input.value
                                 ? ops::constant(graph, *input.value)
                                 : Value(graph, graph.input(input.name, input.dtype, input.shape)));
  }
  const Items results = scope.run();
  note_missing_limits(translation, graph);
  if (!translation.problems.empty()) return graph;
  add_outputs(graph, translation.model.graph, results);
  declared.counted_axes = ops::pad_outputs(graph);
  declared.limited_nodes = translation.sizes.nodes;
  return graph;
}

/// Binds the inputs at `ports` to their examples, if all have one.
bool bind_examples(std::vector<ResolvedInput>& inputs, const std::vector<int>& ports) {
  std::vector<ResolvedInput*> unbound;
  for (ResolvedInput& input : inputs) {
    if (!input.value) unbound.push_back(&input);
  }
  const auto has_example = [&](int port) { return unbound[port]->example.has_value(); };
  if (ports.empty() || !std::ranges::all_of(ports, has_example)) return false;
  for (const int port : ports) unbound[port]->value = unbound[port]->example;
  return true;
}

}  // namespace

Imported import_model(const MappedFile& file, const ImportOptions& options) {
  ModelProto proto = parse_model(file.bytes);
  Imported imported{.declared = std::vector<Declaration>(1)};
  for (const ValueInfoProto& output : proto.graph.outputs)
    imported.declared[0].outputs.push_back(output.name);
  choose_outputs(proto.graph, options);
  check_supported(proto);
  Model& model = imported.model;
  model.metadata = proto.metadata;
  const std::vector<DeclaredInput> declared = declare_inputs(proto.graph, options);
  std::vector<ResolvedInput>& inputs = imported.declared[0].inputs =
      resolve_inputs(declared, options, model, declare_outputs(proto.graph));
  TensorReader tensors(file);
  while (model.entries.empty()) {
    Translation translation{proto, options, tensors, !model.symbols.empty()};
    Graph graph = translate(translation, imported.declared[0]);
    const auto binds = [&](const NeedsValues& need) { return bind_examples(inputs, need.ports); };
    if (translation.problems.empty()) {
      model.entries.push_back({"main", std::move(graph)});
    } else if (std::ranges::none_of(translation.problems, binds)) {
      std::vector<std::string_view> messages;
      for (const Error& problem : translation.problems) messages.emplace_back(problem.what());
      fail("{}", fmt::join(messages, "\n"));
    }
  }
  for (const MappedFile& read : tensors.files()) imported.files.push_back(read.path);
  return imported;
}

}  // namespace ingot::onnx
