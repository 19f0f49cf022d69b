#include "passes/fuse/depthwise.h"

#include "passes/fuse/inner.h"
#include "passes/graph/contraction.h"
#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

/// Each tile of columns computes the filter again.
constexpr int64_t most_columns = 64;
constexpr int64_t most_taps = 9;
/// For each compute unit. With fewer, the tensor stays in the cache, and two kernels are as fast.
constexpr int64_t least_rows = 128;

bool is_weighted(const Graph& graph, const Contraction& c) {
  return c.accumulator == DType::f32 && is_packable(graph, c.columns);
}

bool should_compute_left(const Graph& graph, const std::vector<NodeIds>& users, const Node& node,
                         const GpuTraits& gpu) {
  const Contraction outer(graph, node);
  const NodeId operand = node.operands[0];
  const int64_t rows = outer.size(outer.m);
  const bool reads_each_once = outer.rows.node == operand && outer.rows.access.guards.empty() &&
                               rows * outer.size(outer.k) == element_count(graph[operand].shape);
  const bool in_halves = outer.precision == Precision::f16 || outer.precision == Precision::bf16;
  if (!in_halves || !is_weighted(graph, outer) || !reads_each_once ||
      users[operand.number].size() > 1 || !outer.batch.empty() || outer.k.size() != 1 ||
      outer.size(outer.n) > most_columns || rows < least_rows * gpu.compute_units) {
    return false;
  }
  const std::optional<Inner> inner = find_inner(graph, users, left_operand(node));
  if (!inner) return false;
  const Contraction filter(graph, graph[inner->contraction.node]);
  return is_weighted(graph, filter) && filter.is_depthwise() && filter.n.empty() &&
         filter.size(filter.k) <= most_taps;
}

}  // namespace

Graph fuse_depthwise(const Graph& graph, const Target& target) {
  if (target.gpu.mma == GpuTraits::Support::none) return graph;
  const std::vector<NodeIds> users = users_of(graph);
  return rewrite(graph, [&](Graph& result, Node node, NodeId id) {
    rewrite_body(node, [&](const Graph& body) { return fuse_depthwise(body, target); });
    auto* contract = std::get_if<node::Contract>(&node.kind);
    if (contract && should_compute_left(graph, users, graph[id], target.gpu))
      contract->left_is = node::Contract::Left::computed;
    return result.add(std::move(node));
  });
}

}  // namespace ingot
