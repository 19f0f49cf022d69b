#include "passes/legalize/byte_products.h"

#include <algorithm>
#include <map>

#include "passes/graph/contraction.h"
#include "passes/graph/ranges.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/simplify.h"

namespace ingot {
namespace {

bool has_wide_operand(const Graph& graph, const Node& node) {
  const auto is_wide = [&](NodeId operand) { return graph[operand].dtype == DType::i16; };
  return node.is<node::Contract>() && node.dtype == DType::i32 &&
         std::ranges::any_of(node.operands, is_wide) && !Contraction(graph, node).is_depthwise();
}

}  // namespace

Graph widen_byte_products(const Graph& graph, const GpuTraits& gpu) {
  const auto is_wanted = [&](NodeId id) { return has_wide_operand(graph, graph[id]); };
  if (gpu.mma == GpuTraits::Support::none || std::ranges::none_of(graph.ids(), is_wanted))
    return graph;
  const std::vector<Range> ranges = find_ranges(graph);
  const std::vector<NodeIds> users = users_of(graph);
  const auto makes_float = [&](NodeId id) {
    return is_map(graph[id], Op::convert) && graph[id].dtype == DType::f32;
  };
  const auto is_safe = [&](NodeId id) {
    const auto fits_f16 = [&](NodeId operand) {
      return ranges[operand.number].magnitude() <= 2048;
    };
    return std::ranges::all_of(graph[id].operands, fits_f16) &&
           (ranges[id.number].magnitude() <= 0x1p24 ||
            (!is_output(graph, id) && std::ranges::all_of(users[id.number], makes_float)));
  };
  std::map<NodeId, NodeId> floats;  // in the new graph, for a product of the old one
  return simplify(rewrite(graph, [&](Graph& result, Node node, NodeId id) {
    if (makes_float(id) && floats.contains(graph[id].operands[0]))
      return floats.at(graph[id].operands[0]);
    if (!is_wanted(id) || !is_safe(id)) return result.add(std::move(node));
    node.dtype = DType::f32;
    std::get<node::Contract>(node.kind).precision = Precision::f16;
    for (NodeId& operand : node.operands) operand = result.convert(operand, DType::f32);
    for (Access* access : accesses_of(node))
      access->fill = Scalar::of(DType::f32, access->fill.as_double());
    return result.convert(floats[id] = result.add(std::move(node)), DType::i32);
  }));
}

}  // namespace ingot
