#include "passes/graph/reciprocals.h"

#include <cmath>

#include "passes/graph/fold.h"
#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

/// Whether a node's operands may be a unit in the last place out, given whether it may be so
/// itself.
bool forgives_operands(const Node& node, bool is_forgiven) {
  if (node.dtype != DType::f32) return false;
  if (node.is<node::Contract>()) return true;
  if (const auto* reduce = node.as<node::Reduce>()) return reduce->op == Op::add || is_forgiven;
  if (node.is<node::View>() || node.is<node::Concat>()) return is_forgiven;
  const auto* map = node.as<node::Map>();
  if (map == nullptr) return false;
  switch (map->op) {
    case Op::exp:
    case Op::tanh:
    case Op::sigmoid:
    case Op::erf: return true;
    case Op::add:
    case Op::subtract:
    case Op::multiply:
    case Op::min:
    case Op::max:
    case Op::select: return is_forgiven;
    default: return false;
  }
}

std::vector<bool> find_forgiven(const Graph& graph) {
  std::vector<bool> forgiven(graph.size(), true);
  for (const Port& port : graph.outputs) forgiven[port.node.number] = false;
  for (int i = graph.size(); i-- > 0;) {
    if (forgives_operands(graph[{i}], forgiven[i])) continue;
    for (const NodeId operand : graph[{i}].operands) forgiven[operand.number] = false;
  }
  return forgiven;
}

}  // namespace

Graph multiply_by_reciprocals(const Graph& graph) {
  const std::vector<bool> forgiven = find_forgiven(graph);
  return rewrite(graph, [&](Graph& result, Node node, NodeId old_id) {
    rewrite_body(node, multiply_by_reciprocals);
    const auto* map = node.as<node::Map>();
    if (map && map->op == Op::divide && node.dtype == DType::f32 && forgiven[old_id.number]) {
      const std::optional<Scalar> divisor = as_splat(result, node.operands[1]);
      const float factor = divisor ? 1 / static_cast<float>(divisor->as_double()) : 0;
      if (std::isnormal(factor)) {
        node.kind = node::Map{Op::multiply};
        node.operands[1] = result.splat(Scalar::of(DType::f32, factor), node.shape);
      }
    }
    return result.add(std::move(node));
  });
}

}  // namespace ingot
