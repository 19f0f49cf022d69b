#include "aot/tools/verify/stored.h"

#include <algorithm>

#include "aot/import/keep.h"
#include "aot/session/compare.h"
#include "ir/evaluate.h"

namespace ingot {
namespace {

template <class Function>
Tensor transformed(const Tensor& tensor, Function function) {
  Graph graph;
  graph.output("result", function(ops::constant(graph, tensor)).id());
  return evaluate(graph, {})[0];
}

/// The lengths that give the inputs the stored shapes, and whether the data fits them at all.
bool solve_lengths(const std::vector<ResolvedInput>& inputs, const std::vector<Tensor>& stored,
                   std::map<int, int64_t>& lengths) {
  const auto known = [&](const Variable& v) {
    return lengths.contains(v.id) ? std::optional<Index>(lengths[v.id]) : std::nullopt;
  };
  bool fits = true;
  // The second round has the terms of a sum that the first came to too early.
  for (size_t step = 0; step < 2 * inputs.size(); ++step) {
    const size_t i = step % inputs.size();
    if (i >= stored.size() || std::ssize(inputs[i].shape) != stored[i].rank()) return false;
    if (const auto& bound = inputs[i].value;
        bound && !compare(*bound, stored[i], 0).problem.empty())
      fits = false;
    for (int k = 0; k < stored[i].rank(); ++k) {
      const Index excess = inputs[i].shape[k].substitute(known) - stored[i].shape[k];
      fits = fits && excess.low() <= 0 && excess.high() >= 0;
      const std::vector<Variable> open = excess.variables();
      const int64_t factor = open.size() == 1 ? excess.stride(open[0]).value_or(0) : 0;
      if (factor != 0) lengths[open[0].id] = -excess.constant() / factor;
    }
  }
  return fits;
}

bool is_state(const Graph& graph, size_t port, int State::* side) {
  return std::ranges::count(graph.states, static_cast<int>(port), side) > 0;
}

/// A state's value at its capacity. One that does not fit there is left for the runner to refuse.
Tensor at_capacity(const Tensor& value, const Node& state) {
  if (value.dtype != state.dtype ||
      !std::ranges::equal(value.shape, bounds(state.shape), std::less_equal()))
    return value;
  return transformed(value, [&](ops::Value x) {
    return ops::view(x, state.shape, Access::padded(axes(state.shape), x.shape(), {x.dtype()}));
  });
}

}  // namespace

Declaration declaration_of(const Imported& imported, int entry) {
  if (imported.declared.size() == imported.model.entries.size()) return imported.declared[entry];
  const Graph& graph = imported.model.entries[entry].graph;
  Declaration declared;
  for (const auto& [name, id] : graph.inputs)
    declared.inputs.push_back({name, graph[id].dtype, graph[id].shape});
  for (const Port& port : graph.outputs) declared.outputs.push_back(port.name);
  return declared;
}

StoredCall fit_inputs(const Imported& imported, const ImportOptions& options,
                      const std::vector<Tensor>& stored) {
  const Model& model = imported.model;
  StoredCall call;
  std::map<int, int64_t> lengths;
  const auto fits = [&](int entry) {
    lengths.clear();
    return solve_lengths(declaration_of(imported, entry).inputs, stored, lengths);
  };
  for (int entry = static_cast<int>(options.entries.size()); entry-- > 0;) {
    if (options.entries[entry].path.empty() && fits(entry)) call.entry = entry;
  }
  fits(call.entry);
  for (int i = 0; i < std::ssize(model.symbols); ++i)
    call.symbols.push_back(lengths.try_emplace(i, model.symbols[i].low).first->second);

  const Graph& graph = model.entries[call.entry].graph;
  const std::vector<ResolvedInput> declared = declaration_of(imported, call.entry).inputs;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const auto& [name, id] = graph.inputs[i];
    const size_t position =
        std::ranges::find(declared, name, &ResolvedInput::name) - declared.begin();
    const bool is_kept = is_state(graph, i, &State::input);
    if (position == declared.size() && is_kept) {
      const State& state = *std::ranges::find(graph.states, static_cast<int>(i), &State::input);
      call.inputs.push_back(
          state.initial.value_or(Tensor::splat({graph[id].dtype}, bounds(graph[id].shape))));
      continue;
    }
    if (position >= stored.size()) fail("there is no file for input '{}'", name);
    call.inputs.push_back(is_kept ? at_capacity(stored[position], graph[id]) : stored[position]);
  }
  return call;
}

std::vector<std::optional<Tensor>> fit_outputs(const Imported& imported,
                                               const ImportOptions& options, int entry,
                                               const std::vector<Tensor>& stored) {
  const Graph& graph = imported.model.entries[entry].graph;
  const std::vector<std::string> declared = declaration_of(imported, entry).outputs;
  const std::vector<Kept> kept = kept_by_entry(options, entry);
  const bool is_as_declared = kept.empty() && graph.states.empty();
  const auto is_count = [](const Port& port) { return port.name.ends_with(".count"); };
  const size_t count = is_as_declared ? graph.outputs.size() : declared.size();
  if (is_as_declared
          ? stored.size() > count ||
                !std::ranges::all_of(std::span(graph.outputs).subspan(stored.size()), is_count)
          : stored.size() != count)
    fail("it has {} outputs, but the model has {}", stored.size(), count);
  if (is_as_declared) return {stored.begin(), stored.end()};

  std::vector<std::optional<Tensor>> expected;
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    const std::string& name = graph.outputs[i].name;
    const size_t position = std::ranges::find(declared, name) - declared.begin();
    // Counts, and the states that the importer added, follow all that is stored.
    if (position == declared.size() &&
        (is_count(graph.outputs[i]) || (options.states.empty() && kept.empty())))
      break;
    std::optional<Tensor>& value = expected.emplace_back();
    if (position == declared.size() ||
        (is_state(graph, i, &State::output) && stored[position].size() == 0))
      continue;
    value = stored[position];
    if (const auto part = std::ranges::find(kept, name, &Kept::name); part != kept.end())
      value = transformed(*value, [&](ops::Value x) { return sliced(x, part->slices); });
  }
  return expected;
}

}  // namespace ingot
