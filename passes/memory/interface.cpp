#include "passes/memory/interface.h"

#include <algorithm>
#include <numeric>

#include "ir/error.h"
#include "ir/expressions.h"
#include "passes/graph/status.h"

namespace ingot {
namespace {

/// Enough for every target.
constexpr int64_t state_alignment = 256;

TensorInfo info_of(const Graph& graph, const Port& port) {
  return {port.name, graph[port.node].dtype, graph[port.node].shape};
}

/// The numbers of the ports that belong to no state.
std::vector<int> callers_ports(const Graph& graph, size_t count, int State::* side) {
  std::vector<int> ports;
  for (int i = 0; i < static_cast<int>(count); ++i) {
    if (std::ranges::count(graph.states, i, side) == 0) ports.push_back(i);
  }
  return ports;
}

const StateInfo* find_state(const std::vector<StateInfo>& states, const std::string& name) {
  const auto found =
      std::ranges::find(states, name, [](const StateInfo& s) { return s.tensor.name; });
  return found == states.end() ? nullptr : &*found;
}

void add_state(Program& program, const TensorInfo& tensor, const std::optional<Tensor>& initial) {
  if (const StateInfo* known = find_state(program.states, tensor.name)) {
    if (known->tensor.dtype == tensor.dtype && known->tensor.shape == tensor.shape) return;
    fail("state '{}' is {}{} in one entry point and {}{} in another", tensor.name,
         to_string(known->tensor.dtype), to_string(known->tensor.shape), to_string(tensor.dtype),
         to_string(tensor.shape));
  }
  program.states.push_back({tensor, round_up(program.state_bytes, state_alignment), initial});
  program.state_bytes =
      program.states.back().offset + element_count(tensor.shape) * bytes(tensor.dtype);
}

std::vector<int> unused_symbols(const Graph& graph, size_t count) {
  std::vector<int> unused(count);
  std::iota(unused.begin(), unused.end(), 0);
  for (const NodeId id : graph.ids()) {
    if (unused.empty()) break;
    for (const Index& expression : expressions(graph[id])) {
      std::erase_if(unused, [&](int symbol) {
        return expression.uses(Variable{Variable::Kind::symbol, symbol});
      });
    }
  }
  return unused;
}

}  // namespace

Program describe_interface(const Model& model) {
  Program program{.symbols = model.symbols, .metadata = model.metadata};
  for (const auto& [name, graph] : model.entries) {
    Signature signature{.name = name,
                        .unused_symbols = unused_symbols(graph, model.symbols.size())};
    for (const int i : callers_ports(graph, graph.inputs.size(), &State::input)) {
      signature.inputs.push_back(info_of(graph, graph.inputs[i]));
    }
    for (const int i : callers_ports(graph, graph.outputs.size(), &State::output)) {
      signature.outputs.push_back(info_of(graph, graph.outputs[i]));
    }
    program.signatures.push_back(std::move(signature));
    for (const State& state : graph.states) {
      add_state(program, info_of(graph, graph.inputs[state.input]), state.initial);
    }
  }
  return program;
}

PortPlacements place_ports(const Graph& graph, const std::vector<StateInfo>& states,
                           std::vector<Buffer>& buffers) {
  const auto place = [&](Space space, int index, int64_t offset, DType dtype,
                         const Shape& extents) {
    const Layout layout = Layout::dense(dtype, extents);
    buffers.push_back({{space, index, offset, layout.byte_size()}});
    return Placement{static_cast<int>(buffers.size()) - 1, layout};
  };
  const auto place_side = [&](const std::vector<Port>& ports, Space space, int State::* side) {
    std::vector<Placement> placements(ports.size());
    int index = 0;
    for (const int i : callers_ports(graph, ports.size(), side)) {
      const Node& node = graph[ports[i].node];
      placements[i] = place(space, index++, 0, node.dtype, node.shape);
    }
    return placements;
  };
  PortPlacements ports{place_side(graph.inputs, Space::input, &State::input),
                       place_side(graph.outputs, Space::output, &State::output)};
  for (const State& state : graph.states) {
    const auto& [name, id] = graph.inputs[state.input];
    const bool is_status = name == status_name;
    ports.inputs[state.input] = ports.outputs[state.output] =
        place(is_status ? Space::status : Space::state, 0,
              is_status ? 0 : find_state(states, name)->offset, graph[id].dtype,
              to_shape(bounds(graph[id].shape)));
  }
  return ports;
}

}  // namespace ingot
