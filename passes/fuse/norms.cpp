#include "passes/fuse/norms.h"

#include <algorithm>
#include <set>

#include "passes/graph/contraction.h"
#include "passes/graph/rewrite.h"
#include "passes/schedule/gpu/launch_dims.h"

namespace ingot {
namespace {

/// The row passes through shared memory.
constexpr int64_t longest_row = 4096;
/// For each compute unit. Every block computes the norm again.
constexpr int64_t most_columns = 128;
constexpr int64_t most_nodes = 24;

bool is_statistic(const Node& node, const Shape& length) {
  const auto* reduce = node.as<node::Reduce>();
  return reduce && node.dtype == DType::f32 && element_count(node.shape) == 1 &&
         reduce->result == node::Reduce::Result::value && reduce->extents == length &&
         reduce->access.guards.empty();
}

/// What only `row` needs, as far back as that is statistics and work element by element.
std::set<NodeId> own_nodes(const Graph& graph, const std::vector<NodeIds>& users, NodeId row,
                           const Shape& length) {
  std::set<NodeId> own;
  for (std::set<NodeId> wanted{row}; !wanted.empty();) {
    const NodeId id = wanted.extract(std::prev(wanted.end())).value();
    const Node& node = graph[id];
    const auto is_own = [&](NodeId user) { return own.contains(user); };
    if (!(as_plain_view(node) || node.is<node::Map>() || is_statistic(node, length)) ||
        is_output(graph, id) || (id != row && !std::ranges::all_of(users[id.number], is_own))) {
      continue;
    }
    own.insert(id);
    wanted.insert(node.operands.begin(), node.operands.end());
  }
  return own;
}

/// Whether a node multiplies `row`, and no other, by few enough constant columns.
bool is_short_product(const Graph& graph, const Node& node, NodeId row, const GpuTraits& gpu) {
  const auto* contract = node.as<node::Contract>();
  if (!contract || node.dtype != DType::f32 || contract->extents.size() != 1) return false;
  const Contraction c(graph, node);
  return c.rows.node == row && node.operands[0] == row && is_packable(graph, c.columns) &&
         c.m.empty() && c.batch.empty() && c.k.size() == 1 && is_static(c.domain) &&
         contract->left.guards.empty() && c.size(c.k) == element_count(graph[row].shape) &&
         c.size(c.k) > 0 && c.size(c.k) <= longest_row && c.size(c.n) > 0 &&
         c.size(c.n) <= most_columns * gpu.compute_units;
}

}  // namespace

NodeIds norm_nodes(const Graph& graph, const std::vector<NodeIds>& users, NodeId row,
                   const Shape& length) {
  const std::set<NodeId> own = own_nodes(graph, users, row, length);
  const auto is_reduce = [&](NodeId id) { return graph[id].is<node::Reduce>(); };
  NodeIds nodes;
  const auto is_taken = [&](NodeId id) { return std::ranges::count(nodes, id) > 0; };
  for (const NodeId id : own) {
    const bool feeds =
        graph[id].is<node::Map>() && std::ranges::all_of(users[id.number], is_reduce);
    if (is_reduce(id) || feeds || std::ranges::any_of(graph[id].operands, is_taken))
      nodes.push_back(id);
  }
  return std::ssize(nodes) <= most_nodes ? nodes : NodeIds{};
}

Graph fuse_norms(const Graph& graph, const Target& target) {
  const GpuTraits& gpu = target.gpu;
  const bool has_room = gpu.shared_bytes >= 32 << 10 && gpu::max_threads(gpu.limits) >= 256;
  if (!target.is_gpu() || gpu.mobile || !has_room) return graph;
  const std::vector<NodeIds> users = users_of(graph);
  return rewrite(graph, [&](Graph& result, Node node, NodeId id) {
    rewrite_body(node, [&](const Graph& body) { return fuse_norms(body, target); });
    if (auto* contract = std::get_if<node::Contract>(&node.kind)) {
      const NodeId row = graph[id].operands[0];
      const auto suits = [&](NodeId user) {
        return is_short_product(graph, graph[user], row, gpu);
      };
      if (std::ranges::all_of(users[row.number], suits) &&
          !norm_nodes(graph, users, row, contract->extents).empty()) {
        contract->left_is = node::Contract::Left::normalised;
      }
    }
    return result.add(std::move(node));
  });
}

}  // namespace ingot
