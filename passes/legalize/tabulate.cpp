#include "passes/legalize/tabulate.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "ir/evaluate.h"
#include "passes/graph/fold.h"
#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

constexpr int64_t byte_values = 256;

/// A node that maps make from one tensor of bytes, and from numbers.
struct Function {
  NodeId argument;
  Tensor table;  // by the argument's bits
  double cost;
};

bool is_byte(DType dtype) { return dtype == DType::i8 || dtype == DType::u8; }

Function identity_on(NodeId id, DType dtype) {
  Dims values(byte_values);
  std::iota(values.begin(), values.end(), 0);
  return {id, Tensor::of_integers(dtype, {byte_values}, values), 0};
}

std::optional<Function> function_of(const Graph& graph, Node node,
                                    const std::map<NodeId, Function>& known) {
  const auto* map = node.as<node::Map>();
  if (map == nullptr) return {};
  Function result{.cost = static_cast<double>(info(map->op).cost)};
  std::vector<Tensor> tables;
  for (const NodeId id : node.operands) {
    if (const std::optional<Scalar> splat = as_splat(graph, id)) {
      tables.push_back(Tensor::splat(*splat, {byte_values}));
      continue;
    }
    if (!known.contains(id) && !is_byte(graph[id].dtype)) return {};
    const Function operand = known.contains(id) ? known.at(id) : identity_on(id, graph[id].dtype);
    if (result.argument && result.argument != operand.argument) return {};
    result.argument = operand.argument;
    result.cost += operand.cost;
    tables.push_back(operand.table);
  }
  if (!result.argument) return {};
  node.shape = {byte_values};
  result.table = evaluate(node, tables);
  return result;
}

}  // namespace

Graph tabulate_bytes(const Graph& graph, const CpuTraits& cpu) {
  const auto has_bytes = [&](NodeId id) { return is_byte(graph[id].dtype); };
  if (std::ranges::none_of(graph.ids(), has_bytes)) return graph;
  // Without an instruction for it, each lane is looked up by itself.
  const double look_up_cost = cpu.looks_up_bytes ? 16 : 36;
  std::map<NodeId, Function> known;  // by node of the new graph
  return rewrite(graph, [&](Graph& result, Node node, NodeId) {
    std::optional<Function> function = function_of(result, node, known);
    // A microcontroller's floats may be emulated, and are never as fast as a table.
    if (function && cpu.microcontroller && is_float(node.dtype)) function->cost += look_up_cost;
    NodeId id;
    if (function && is_byte(node.dtype) && function->cost > look_up_cost) {
      const NodeId position = result[function->argument].dtype == DType::u8
                                  ? function->argument
                                  : result.bitcast(function->argument, DType::u8);
      id = result.gather(result.constant(function->table.dense()), {position}, node.shape,
                         {{loaded(0, byte_values)}});
    } else {
      id = result.add(std::move(node));
    }
    if (function) known.emplace(id, std::move(*function));
    return id;
  });
}

}  // namespace ingot
