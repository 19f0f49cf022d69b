#include "passes/legalize/clamp_windows.h"

#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

/// Clamps one coordinate, if the window moves along it by single steps of `tap` and along nothing
/// else, and always reaches into the tensor.
void clamp_coordinate(Access& access, size_t i, const Index& length, const Variable& tap) {
  const Index coordinate = access.coordinates[i];
  if (coordinate.stride(tap) != 1 || coordinate.substitute(tap, tap.high).low() < 0 ||
      (length - 1 - coordinate.substitute(tap, 0)).low() < 0) {
    return;
  }
  Access clamped = access;
  clamped.coordinates[i] = 0;
  const bool starts_before = std::erase(clamped.guards, coordinate) > 0;
  const bool ends_after = std::erase(clamped.guards, length - 1 - coordinate) > 0;
  if (clamped.uses(tap)) return;
  clamped.coordinates[i] = starts_before ? max(coordinate, 0) : coordinate;
  if (ends_after) clamped.coordinates[i] = min(clamped.coordinates[i], length - 1);
  access = std::move(clamped);
}

}  // namespace

Graph clamp_windows(const Graph& graph) {
  return rewrite(graph, [](Graph& result, Node node, NodeId) {
    rewrite_body(node, clamp_windows);
    auto* reduce = std::get_if<node::Reduce>(&node.kind);
    if (reduce && (reduce->op == Op::max || reduce->op == Op::min) &&
        reduce->result == node::Reduce::Result::value && is_static(reduce->extents) &&
        reduce->access.fill == identity(reduce->op, node.dtype)) {
      const Shape& shape = result[node.operands[0]].shape;
      for (const Index& tap : axes(reduce->extents, node.rank())) {
        for (size_t i = 0; i < shape.size() && tap.as_variable(); ++i)
          clamp_coordinate(reduce->access, i, shape[i], *tap.as_variable());
      }
    }
    return result.add(std::move(node));
  });
}

}  // namespace ingot
