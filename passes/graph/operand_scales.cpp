#include "passes/graph/operand_scales.h"

#include "passes/graph/fold.h"
#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

/// If `operand` is a scaled view, replaces it with that view and gives the scale; otherwise 1.
double take_scale(const Graph& graph, NodeId& operand) {
  const Node& node = graph[operand];
  const auto* map = node.as<node::Map>();
  if (map == nullptr || map->op != Op::multiply || node.dtype != DType::f32) return 1;
  for (const int i : {0, 1}) {
    const std::optional<Scalar> scale = as_splat(graph, node.operands[i]);
    if (!scale || !graph[node.operands[1 - i]].is<node::View>()) continue;
    if (const double value = scale->as_double(); value >= 0x1p-5 && value <= 0x1p5) {
      operand = node.operands[1 - i];
      return value;
    }
  }
  return 1;
}

}  // namespace

Graph hoist_operand_scales(const Graph& graph) {
  return rewrite(graph, [](Graph& result, Node node, NodeId) {
    rewrite_body(node, hoist_operand_scales);
    double scale = 1;
    for (size_t i = 0; node.is<node::Contract>() && node.dtype == DType::f32 && i < 2; ++i) {
      const Access& access = *accesses_of(node)[i];
      if (access.guards.empty()) scale *= take_scale(result, node.operands[i]);
    }
    const Shape shape = node.shape;
    const NodeId id = result.add(std::move(node));
    if (scale == 1) return id;
    return result.map(Op::multiply, {id, result.splat(Scalar::of(DType::f32, scale), shape)});
  });
}

}  // namespace ingot
