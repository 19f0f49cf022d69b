#include "passes/graph/simplify_concat.h"

#include <optional>
#include <vector>

#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

/// A run of elements along an axis of a tensor.
struct Slice {
  NodeId tensor;
  int64_t start;
  int64_t length;
};

Indices coordinates_from(const Shape& shape, int axis, int64_t start) {
  Indices coordinates = axes(shape);
  coordinates[axis] = coordinates[axis] + start;
  return coordinates;
}

std::optional<Slice> as_slice(const Graph& graph, const Node& node, int axis) {
  const auto* view = as_plain_view(node);
  if (!view || graph[node.operands[0]].rank() != node.rank()) return {};
  const int64_t start = view->access.coordinates[axis].constant();
  Shape shape = graph[node.operands[0]].shape;
  if (!shape[axis].is_constant()) return {};
  shape[axis] = node.shape[axis].constant();
  if (shape != node.shape || view->access.coordinates != coordinates_from(shape, axis, start))
    return {};
  return Slice{node.operands[0], start, shape[axis].constant()};
}

/// What a slice takes from each part. Nothing if it cuts an inner concatenation: following that
/// would cost a sliding window its whole length at every step.
std::vector<Slice> pieces_of(const Graph& graph, const Slice& slice, int axis) {
  const auto* concat = graph[slice.tensor].as<node::Concat>();
  if (!concat || concat->axis != axis) return {};
  std::vector<Slice> pieces;
  int64_t start = slice.start;
  for (const NodeId part : graph[slice.tensor].operands) {
    if (!graph[part].shape[axis].is_constant()) return {};
    const int64_t extent = graph[part].shape[axis].constant();
    const int64_t first = std::max<int64_t>(start, 0);
    const int64_t length = std::min(start + slice.length, extent) - first;
    start -= extent;
    if (length <= 0) continue;
    if (length < extent && graph[part].is<node::Concat>()) return {};
    pieces.push_back({part, first, length});
  }
  return pieces;
}

}  // namespace

NodeId cancel_slice_of_concat(const Graph& graph, NodeId part, int axis,
                              const std::function<NodeId(Node)>& add) {
  const std::optional<Slice> slice = as_slice(graph, graph[part], axis);
  if (!slice) return part;
  const DType dtype = graph[part].dtype;
  NodeIds parts;
  for (const auto& [tensor, start, length] : pieces_of(graph, *slice, axis)) {
    Shape shape = graph[part].shape;
    shape[axis] = length;
    const node::View view{{coordinates_from(shape, axis, start)}};
    parts.push_back(shape == graph[tensor].shape ? tensor : add({view, {tensor}, dtype, shape}));
  }
  return parts.empty() ? part : add({node::Concat{axis}, parts, dtype, graph[part].shape});
}

}  // namespace ingot
