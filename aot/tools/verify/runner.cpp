#include "aot/tools/verify/runner.h"

#include <algorithm>

#include "aot/bundle/writer.h"
#include "ir/error.h"
#include "ir/expressions.h"

namespace ingot {

Runner::Runner(const Model& model, CompileOptions options, const Target& target,
               SessionOptions session)
    : symbols_(model.symbols) {
  options.targets = {target};
  const Program program = compile(model, options);
  for (const auto& [name, graph] : model.entries) {
    Ports& ports = entries_.emplace_back(Ports{graph.states, {}, graph.outputs.size()});
    for (const State& state : graph.states) {
      ports.infos.push_back(
          *std::ranges::find(program.states, graph.inputs[state.input].name,
                             [](const StateInfo& info) { return info.tensor.name; }));
    }
  }
  session.poison = true;
  session_ = std::make_unique<Session>(make_bundle(program), session);
}

std::vector<Tensor> Runner::run(int entry, const std::vector<Tensor>& inputs,
                                const std::vector<int64_t>& symbols, bool heeds_checks) {
  const auto& [states, infos, output_count] = entries_.at(entry);
  for (size_t i = 0; i < symbols.size(); ++i) session_->set_dimension(symbols_[i].name, symbols[i]);

  std::vector<std::byte> memory = session_->save_state();
  std::vector<Tensor> given;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const auto state = std::ranges::find(states, i, &State::input);
    if (state == states.end()) {
      given.push_back(inputs[i]);
      continue;
    }
    const auto& [tensor, offset, initial] = infos[state - states.begin()];
    if (inputs[i].dtype != tensor.dtype || inputs[i].shape != bounds(tensor.shape)) {
      fail("the stored value of state '{}' is not {}{}", tensor.name, to_string(tensor.dtype),
           to_string(to_shape(bounds(tensor.shape))));
    }
    std::copy_n(inputs[i].dense().data, inputs[i].byte_size(), memory.begin() + offset);
  }
  session_->restore_state(memory);

  PreparedCall call(*session_, given, entry);
  if (!heeds_checks) call.heed_checks(0);
  call.run();
  const std::vector<Tensor> results = call.outputs();
  memory = session_->save_state();
  std::vector<Tensor> outputs;
  auto next = results.begin();
  for (int i = 0; i < static_cast<int>(output_count); ++i) {
    const auto state = std::ranges::find(states, i, &State::output);
    if (state == states.end()) {
      outputs.push_back(*next++);
    } else {
      const auto& [tensor, offset, initial] = infos[state - states.begin()];
      outputs.push_back(Tensor::copy(tensor.dtype, bounds(tensor.shape), memory.data() + offset));
    }
  }
  return outputs;
}

std::string Runner::name() const {
  const ingot_model& model = session_->model();
  if (model.backend == INGOT_BACKEND_CPU) return model.target;
  return fmt::format("{} on {}", model.target, model.device);
}

NodeId add_padding_for_output(Graph& graph, NodeId id) {
  const Node node = graph[id];
  if (defined_symbols(node.shape).empty()) return id;
  const Shape capacity = to_shape(bounds(node.shape));
  const node::View padded{Access::padded(axes(capacity), node.shape, {node.dtype})};
  return graph.add({padded, {id}, node.dtype, capacity, node.source});
}

}  // namespace ingot
