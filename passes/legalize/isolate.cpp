#include "passes/legalize/isolate.h"

#include <algorithm>
#include <map>
#include <set>

#include "passes/graph/contraction.h"
#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

/// Whether a contraction would widen each f16 element of an operand alone, and for every few
/// columns.
bool has_f16_rows(const Graph& graph, NodeId contraction, size_t operand) {
  constexpr int64_t many_columns = 16;
  const Contraction c(graph, graph[contraction]);
  const Node& rows = graph[c.rows.node];
  return c.rows.node == graph[contraction].operands[operand] && !rows.is<node::Constant>() &&
         is_float(rows.dtype) && bits(rows.dtype) == 16 && c.accumulator == DType::f32 &&
         c.size(c.n) >= many_columns;
}

}  // namespace

Graph isolate_outputs(const Graph& graph) {
  Graph result = rewrite(graph, [](Graph& rewritten, Node node, NodeId) {
    rewrite_body(node, [](Graph body) {
      body.states.clear();
      for (int i = 0; i < std::ssize(body.outputs); ++i) body.states.push_back({i, i});
      return isolate_outputs(body);
    });
    return rewritten.add(std::move(node));
  });

  std::set<int> unchanged;
  for (const State& state : result.states) {
    if (result.inputs[state.input].node == result.outputs[state.output].node)
      unchanged.insert(state.output);
  }
  std::set<NodeId> taken;
  for (int i = 0; i < std::ssize(result.outputs); ++i) {
    if (unchanged.contains(i)) continue;
    NodeId& id = result.outputs[i].node;
    const bool is_given = result[id].is<node::Input>() || result[id].is<node::Constant>();
    if (is_given || !taken.insert(id).second) id = result.keep(id);
  }
  return result;
}

Graph isolate_windows(const Graph& graph) {
  std::set<NodeId> fixed;  // tensors that lie where someone else says
  for (const Port& port : graph.outputs) fixed.insert(port.node);
  for (const NodeId id : graph.ids()) {
    const Node& node = graph[id];
    if (node.is<node::Input>() || node.is<node::Result>() || node.is<node::Scatter>())
      fixed.insert(id);
  }

  std::map<NodeId, NodeId> copies;
  std::map<NodeId, NodeId> widened;
  return rewrite(graph, [&](Graph& result, Node node, NodeId old_id) {
    rewrite_body(node, isolate_windows);
    for (size_t i = 0; node.is<node::Contract>() && i < 2; ++i) {
      if (has_f16_rows(graph, old_id, i)) {
        NodeId& wide = widened[node.operands[i]];
        if (!wide) wide = result.convert(node.operands[i], node.dtype);
        node.operands[i] = wide;
        Scalar& fill = accesses_of(node)[i]->fill;
        fill = Scalar::of(node.dtype, fill.as_double());
        continue;
      }
      if (accesses_of(node)[i]->guards.empty() || !fixed.contains(graph[old_id].operands[i]))
        continue;
      NodeId& copy = copies[node.operands[i]];
      if (!copy) copy = result.keep(node.operands[i]);
      node.operands[i] = copy;
    }
    return result.add(std::move(node));
  });
}

}  // namespace ingot
