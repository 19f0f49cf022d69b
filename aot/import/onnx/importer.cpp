#include "aot/import/onnx/importer.h"

#include <algorithm>

#include "aot/import/onnx/operators.h"

namespace ingot::onnx {
namespace {

bool is_given(const std::string& name, const ImportOptions& options) {
  return options.bindings.contains(name) ||
         std::ranges::any_of(options.states, [&](const auto& pair) { return pair.first == name; });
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

void add_outputs(Graph& graph, const GraphProto& proto, const Items& results) {
  if (results.empty()) fail("the model has no outputs");
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string& name = proto.outputs[i].name;
    if (!results[i].is_present())
      fail("output '{}' is an empty optional, which is not supported", name);
    if (!results[i].sequence) graph.output(name, results[i].as_tensor().id());
    const Values elements = results[i].sequence.value_or(Values{});
    for (size_t k = 0; k < elements.size(); ++k)
      graph.output(fmt::format("{}.{}", name, k), elements[k].id());
  }
}

Graph translate(Translation translation, const std::vector<ResolvedInput>& inputs) {
  Graph graph;
  Region region{graph};
  Scope scope(translation, region);
  for (const ResolvedInput& input : inputs) {
    graph.source = input.name;
    scope.define(input.name, input.value
                                 ? ops::constant(graph, *input.value)
                                 : Value(graph, graph.input(input.name, input.dtype, input.shape)));
  }
  add_outputs(graph, translation.model.graph, scope.run());
  return translation.counts.empty() ? graph : translation.counts.lower(graph);
}

/// Binds the inputs at `ports` to their examples, if all are short lists that have one. Binding
/// real data would leave nothing to compile.
bool bind_examples(std::vector<ResolvedInput>& inputs, const std::vector<int>& ports) {
  constexpr int64_t longest = 64;
  std::vector<ResolvedInput*> unbound;
  for (ResolvedInput& input : inputs) {
    if (!input.value) unbound.push_back(&input);
  }
  const bool can = std::ranges::all_of(ports, [&](int port) {
    const std::optional<Tensor>& example = unbound[port]->example;
    return example && example->rank() <= 1 && example->size() <= longest;
  });
  if (!can) return false;
  for (const int port : ports) unbound[port]->value = unbound[port]->example;
  return true;
}

}  // namespace

Imported import_model(const MappedFile& file, const ImportOptions& options) {
  const ModelProto proto = parse_model(file.bytes);
  check_supported(proto);
  Imported imported;
  Model& model = imported.model;
  model.metadata = proto.metadata;
  std::vector<ResolvedInput> inputs =
      resolve_inputs(declare_inputs(proto.graph, options), options, model);
  TensorReader tensors(file);
  const auto symbols = static_cast<int>(model.symbols.size());
  while (model.entries.empty()) {
    try {
      model.entries.push_back(
          {"main", translate({proto, tensors, symbols > 0, ops::Counts(symbols)}, inputs)});
    } catch (const NeedsValues& need) {
      if (!bind_examples(inputs, need.ports)) throw;
    }
  }
  for (const ResolvedInput& input : inputs) imported.declared_inputs.push_back(input.name);
  for (const MappedFile& read : tensors.files()) imported.files.push_back(read.path);
  return imported;
}

}  // namespace ingot::onnx
