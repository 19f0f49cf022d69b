#include "aot/import/state.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "aot/import/ops/indexing.h"

namespace ingot {
namespace {

int find_port(const std::vector<Port>& ports, const std::string& name, const char* kind) {
  std::vector<std::string> names;
  for (const Port& port : ports) {
    if (port.name == name) return static_cast<int>(names.size());
    names.push_back(port.name);
  }
  fail("--state: the model has no {0} '{1}'\n  its {0}s are: {2}", kind, name,
       fmt::join(names, ", "));
}

/// The shape of a state that holds both, or nothing if they do not belong together.
std::optional<Shape> capacity_for(const Shape& input, const Shape& output) {
  if (input.size() != output.size()) return std::nullopt;
  Shape capacity;
  for (size_t i = 0; i < input.size(); ++i) {
    if (input[i] != output[i] && output[i].is_constant()) return std::nullopt;
    capacity.emplace_back(std::max(input[i].high(), output[i].high()));
  }
  return capacity;
}

/// Writes `part` into `state`, from `offset` along an axis.
ops::Value write_into(ops::Value state, ops::Value part, int along, const Index& offset) {
  Indices coordinates = axes(part.shape());
  coordinates[along] = coordinates[along] + offset;
  return ops::scatter(state, part, {}, {{coordinates}});
}

/// Rebuilds a graph with the states in `capacities`, by input port, held at those shapes.
class Widener {
 public:
  Widener(const Graph& graph, const std::map<int, Shape>& capacities)
      : old_(graph), capacities_(capacities) {}

  Graph run() {
    graph_.inputs = old_.inputs;
    graph_.states = old_.states;
    for (const State& state : old_.states) {
      if (capacities_.contains(state.input))
        port_updated_by_[old_.outputs[state.output].node] = state.input;
    }
    for (const NodeId id : old_.ids()) ids_.push_back(rebuild(id).id());
    for (const Port& port : old_.outputs) graph_.output(port.name, ids_[port.node.number]);
    for (const State& state : old_.states) {
      if (!capacities_.contains(state.input)) continue;
      NodeId& output = graph_.outputs[state.output].node;
      graph_.source = graph_[output].source;
      const auto appended = appended_.find(state.input);
      output =
          (appended != appended_.end() ? appended->second
                                       : write_into(whole(state.input), {graph_, output}, 0, 0))
              .id();
    }
    return std::move(graph_);
  }

 private:
  ops::Value whole(int port) { return {graph_, graph_.inputs[port].node}; }

  ops::Value rebuild(NodeId id) {
    Node node = old_[id];
    const Shape shape = node.shape;
    graph_.source = node.source;
    if (const auto* input = node.as<node::Input>()) {
      const int port = input->port;
      if (capacities_.contains(port)) node.shape = capacities_.at(port);
      graph_.inputs[port].node = graph_.add(node);
      return ops::view(whole(port), shape, axes(shape));
    }
    const auto updated = port_updated_by_.find(id);
    const auto* concat = node.as<node::Concat>();
    if (concat && updated != port_updated_by_.end() && node.operands.size() == 2 &&
        node.operands[0] == old_.inputs[updated->second].node) {
      const ops::Value next =
          write_into(whole(updated->second), {graph_, ids_[node.operands[1].number]}, concat->axis,
                     old_[node.operands[0]].shape[concat->axis]);
      appended_[updated->second] = next;
      return ops::view(next, shape, axes(shape));
    }
    for (NodeId& operand : node.operands) operand = ids_[operand.number];
    return {graph_, graph_.add(std::move(node))};
  }

  const Graph& old_;
  const std::map<int, Shape>& capacities_;
  Graph graph_;
  NodeIds ids_;
  std::map<NodeId, int> port_updated_by_;
  std::map<int, ops::Value> appended_;
};

}  // namespace

Graph with_states(const Graph& graph,
                  const std::vector<std::pair<std::string, std::string>>& pairs) {
  Graph paired = graph;
  std::map<int, Shape> capacities;
  for (const auto& [input_name, output_name] : pairs) {
    const State state{find_port(graph.inputs, input_name, "input"),
                      find_port(graph.outputs, output_name, "output")};
    for (const State& other : paired.states) {
      if (other.input != state.input && other.output != state.output) continue;
      fail("--state {}={}: one of the two is in a state already", input_name, output_name);
    }
    const Node& input = graph[graph.inputs[state.input].node];
    const Node& output = graph[graph.outputs[state.output].node];
    const std::optional<Shape> capacity = capacity_for(input.shape, output.shape);
    if (input.dtype != output.dtype || !capacity) {
      fail("--state {}={}: {} mismatch: the input is {}{} and the output is {}{}", input_name,
           output_name, input.dtype != output.dtype ? "dtype" : "shape", to_string(input.dtype),
           to_string(input.shape), to_string(output.dtype), to_string(output.shape));
    }
    if (*capacity != input.shape || *capacity != output.shape) capacities[state.input] = *capacity;
    paired.states.push_back(state);
  }
  return capacities.empty() ? paired : Widener(paired, capacities).run();
}

}  // namespace ingot
