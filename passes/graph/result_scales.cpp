#include "passes/graph/result_scales.h"

#include <algorithm>
#include <cmath>

#include "passes/graph/fold.h"
#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

constexpr int64_t longest_sum = 128;

/// Far from where a weight could overflow or lose digits.
bool is_moderate(const Tensor& scales) {
  return std::ranges::all_of(without_broadcasts(scales).to_doubles(), [](double scale) {
    return std::abs(scale) >= 0x1p-30 && std::abs(scale) <= 0x1p30;
  });
}

/// The contraction with scaled weights, or no node.
NodeId with_scaled_weights(Graph& graph, Node product, NodeId scales) {
  auto* contract = std::get_if<node::Contract>(&product.kind);
  const auto* factors = graph[scales].as<node::Constant>();
  if (!contract || !factors || product.dtype != DType::f32 || !is_static(contract->extents) ||
      contract->precision != Precision::exact || element_count(contract->extents) > longest_sum) {
    return {};
  }
  const Node& weights = graph[product.operands[1]];
  if (!weights.is<node::Constant>() || weights.dtype != DType::f32 ||
      !contract->right.guards.empty()) {
    return {};
  }
  // The new weights have an axis for each of the contraction's, of one element where unused.
  Shape shape = product.shape;
  shape.insert(shape.end(), contract->extents.begin(), contract->extents.end());
  for (int i = 0; i < std::ssize(shape); ++i) {
    if (contract->right.uses({Variable::Kind::axis, i})) continue;
    if (i < product.rank() && shape[i] != 1 && factors->value.strides[i] != 0) return {};
    shape[i] = 1;
  }
  if (!is_static(shape) || element_count(shape) > element_count(weights.shape) ||
      !is_moderate(factors->value)) {
    return {};
  }
  const Indices point = axes(shape);
  const NodeId left = graph.view(product.operands[1], shape, contract->right);
  const NodeId right = graph.view(scales, shape, {{point.begin(), point.begin() + product.rank()}});
  product.operands[1] = graph.map(Op::multiply, {left, right});
  contract->right = {point};
  return graph.add(std::move(product));
}

/// The same through a reshape, which a grouped convolution ends with.
NodeId scaled(Graph& graph, NodeId id, NodeId scales) {
  Node node = graph[id];
  const auto* view = node.as<node::View>();
  if (!view) return with_scaled_weights(graph, node, scales);
  const Node product = graph[node.operands[0]];
  const std::optional<Indices> back = invert(view->access.coordinates, node.shape, product.shape);
  if (!back || view->keep || !view->access.guards.empty()) return {};
  const std::optional<Tensor> moved =
      fold(graph, {node::View{{*back}}, {scales}, node.dtype, product.shape});
  node.operands[0] = moved ? with_scaled_weights(graph, product, graph.constant(*moved)) : NodeId{};
  return node.operands[0] ? graph.add(std::move(node)) : NodeId{};
}

}  // namespace

Graph fold_result_scales(const Graph& graph) {
  const std::vector<NodeIds> users = users_of(graph);
  const auto has_one_user = [&](NodeId id) {
    return users[id.number].size() == 1 && !is_output(graph, id);
  };
  const auto is_private_product = [&](NodeId id) {
    if (graph[id].is<node::View>() && has_one_user(id)) id = graph[id].operands[0];
    return graph[id].is<node::Contract>() && has_one_user(id) &&
           has_one_user(graph[id].operands[1]);
  };
  return rewrite(graph, [&](Graph& result, Node node, NodeId old_id) {
    const auto* map = node.as<node::Map>();
    for (int i = 0; map && map->op == Op::multiply && i < 2; ++i) {
      if (!is_private_product(graph[old_id].operands[i])) continue;
      if (const NodeId id = scaled(result, node.operands[i], node.operands[1 - i])) return id;
    }
    return result.add(std::move(node));
  });
}

}  // namespace ingot
