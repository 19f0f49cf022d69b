#include "aot/import/state.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "aot/import/ops/indexing.h"

namespace ingot {
namespace {

using Pair = std::pair<std::string, std::string>;
using Ports = std::vector<Port> Graph::*;

std::optional<int> find_port(const std::vector<Port>& ports, const std::string& name) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  return found == ports.end() ? std::nullopt : std::optional(found - ports.begin());
}

/// Of all entry points, each once.
std::vector<std::string> port_names(const Model& model, Ports ports) {
  std::vector<std::string> names;
  for (const Entry& entry : model.entries) {
    for (const Port& port : entry.graph.*ports) {
      if (std::ranges::count(names, port.name) == 0) names.push_back(port.name);
    }
  }
  return names;
}

/// The pairs that a pattern stands for; any other pair stands for itself.
std::vector<Pair> expand(const Model& model, const Pair& pattern) {
  const auto& [input, output] = pattern;
  const std::vector<std::string> names = port_names(model, &Graph::inputs);
  const size_t star = input.find('*');
  if (star == std::string::npos || output.find('*') == std::string::npos ||
      std::ranges::count(names, input) > 0)
    return {pattern};
  std::vector<Pair> pairs;
  for (const std::string& name : names) {
    if (name.size() + 1 < input.size() || !name.starts_with(input.substr(0, star)) ||
        !name.ends_with(input.substr(star + 1)))
      continue;
    pairs.emplace_back(
        name, std::string(output).replace(output.find('*'), 1,
                                          name.substr(star, name.size() + 1 - input.size())));
  }
  return pairs.empty() ? std::vector{pattern} : pairs;
}

/// What the ports of that name hold, in the entry points that have one.
std::vector<Node> nodes_at(const Model& model, Ports ports, const std::string& name) {
  std::vector<Node> nodes;
  for (const auto& [entry, graph] : model.entries) {
    if (const std::optional<int> port = find_port(graph.*ports, name))
      nodes.push_back(graph[(graph.*ports)[*port].node]);
  }
  if (!nodes.empty()) return nodes;
  fail("--state: the model has no {0} '{1}'\n  its {0}s are: {2}",
       ports == &Graph::inputs ? "input" : "output", name,
       fmt::join(port_names(model, ports), ", "));
}

struct StateType {
  DType dtype;
  Shape capacity;
};

StateType type_of(const Model& model, const Pair& pair) {
  std::vector<Node> uses = nodes_at(model, &Graph::inputs, pair.first);
  for (const Node& output : nodes_at(model, &Graph::outputs, pair.second)) uses.push_back(output);
  const Node& first = uses[0];
  StateType type{first.dtype, to_shape(bounds(first.shape))};
  const auto varies = [&](int i) {
    return std::ranges::any_of(
        uses, [&](const Node& use) { return i < use.rank() && !use.shape[i].is_constant(); });
  };
  for (const Node& use : uses) {
    bool fits = use.rank() == first.rank();
    for (int i = 0; fits && i < use.rank(); ++i) {
      fits = use.shape[i] == first.shape[i] || varies(i);
      type.capacity[i] = max(type.capacity[i], use.shape[i].high());
    }
    if (use.dtype == first.dtype && fits) continue;
    fail("--state {}={}: {} mismatch: {}{} and {}{}", pair.first, pair.second,
         use.dtype != first.dtype ? "dtype" : "shape", to_string(first.dtype),
         to_string(first.shape), to_string(use.dtype), to_string(use.shape));
  }
  return type;
}

/// Adds whichever port of the two the graph lacks. Returns nothing if it lacks both.
std::optional<State> pair_ports(Graph& graph, const Pair& pair, const StateType& type) {
  const std::optional<int> input = find_port(graph.inputs, pair.first);
  const std::optional<int> output = find_port(graph.outputs, pair.second);
  if (!input && !output) return std::nullopt;
  State state{input.value_or(graph.inputs.size()), output.value_or(graph.outputs.size())};
  if (!input) graph.input(pair.first, type.dtype, type.capacity);
  if (!output) graph.output(pair.second, graph.inputs[state.input].node);
  for (const State& other : graph.states) {
    if (other.input != state.input && other.output != state.output) continue;
    fail("--state {}={}: one of the two is in a state already", pair.first, pair.second);
  }
  graph.states.push_back(state);
  return state;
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
      if (old_.outputs[state.output].node == old_.inputs[state.input].node)
        appended_[state.input] = whole(state.input);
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

void add_states(Model& model, const std::vector<Pair>& pairs) {
  std::vector<std::pair<Pair, StateType>> states;
  for (const Pair& pattern : pairs) {
    for (const Pair& pair : expand(model, pattern)) states.emplace_back(pair, type_of(model, pair));
  }
  for (auto& [name, graph] : model.entries) {
    std::map<int, Shape> capacities;
    for (const auto& [pair, type] : states) {
      const std::optional<State> state = pair_ports(graph, pair, type);
      if (state && (graph[graph.inputs[state->input].node].shape != type.capacity ||
                    graph[graph.outputs[state->output].node].shape != type.capacity)) {
        capacities[state->input] = type.capacity;
      }
    }
    if (!capacities.empty()) graph = Widener(graph, capacities).run();
  }
}

}  // namespace ingot
