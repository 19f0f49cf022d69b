#include "passes/graph/precision.h"

#include <algorithm>
#include <array>

#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

DType wide(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16 ? DType::f32 : dtype; }

/// Whether the least change to an operand may make the result jump.
bool is_abrupt(const Node& node) {
  if (const auto* reduce = node.as<node::Reduce>())
    return reduce->result != node::Reduce::Result::value;
  constexpr std::array steps{Op::floor, Op::ceil, Op::round, Op::trunc, Op::remainder};
  const auto* map = node.as<node::Map>();
  return map && (info(map->op).gives_boolean || std::ranges::count(steps, map->op) > 0);
}

Precision precision_of(DType left, DType right) {
  if (left == right && left == DType::f16) return Precision::f16;
  if (left == right && left == DType::bf16) return Precision::bf16;
  return Precision::exact;
}

/// A node's replacement is either as narrow as the node was, or f32. Its users convert as needed.
class Widener {
 public:
  Widener(const Graph& original, std::optional<Precision> requested)
      : original_(original), requested_(requested) {}

  NodeId operator()(Graph& graph, Node node, NodeId old_id) const {
    const auto old_dtype = [&](size_t i) { return original_[original_[old_id].operands[i]].dtype; };
    const auto convert_operand = [&](size_t i, DType dtype) {
      node.operands[i] = graph.convert(node.operands[i], dtype);
    };
    const auto is_as_before = [&](NodeId operand) { return graph[operand].dtype == node.dtype; };
    const auto* map = node.as<node::Map>();

    if (auto* contract = std::get_if<node::Contract>(&node.kind)) {
      node.dtype = wide(node.dtype);
      if (node.dtype == DType::f32 && is_float(old_dtype(0)) && is_float(old_dtype(1))) {
        contract->precision = requested_.value_or(precision_of(old_dtype(0), old_dtype(1)));
      }
    } else if (node.is<node::View>() || node.is<node::Gather>()) {
      node.dtype = graph[node.operands[0]].dtype;
    } else if (node.is<node::Loop>() || node.is<node::Scatter>() || node.is<node::Sort>() ||
               (map && (map->op == Op::convert || map->op == Op::bitcast))) {
      for (size_t i = 0; i < node.operands.size(); ++i) convert_operand(i, old_dtype(i));
      if (map && map->op == Op::convert && old_dtype(0) == wide(node.dtype))
        return node.operands[0];
      rewrite_body(node, [&](const Graph& body) { return settle_precision(body, requested_); });
    } else if (map || node.is<node::Reduce>() || node.is<node::Scan>() ||
               (node.is<node::Concat>() && !std::ranges::all_of(node.operands, is_as_before))) {
      for (size_t i = 0; i < node.operands.size(); ++i) {
        if (is_abrupt(node)) convert_operand(i, old_dtype(i));
        convert_operand(i, wide(old_dtype(i)));
      }
      node.dtype = wide(node.dtype);
    }

    const std::vector<Access*> accesses = accesses_of(node);
    for (size_t i = 0; i < accesses.size(); ++i) {
      const DType dtype = graph[node.operands[i]].dtype;
      Scalar& fill = accesses[i]->fill;
      if (!accesses[i]->guards.empty() && fill.dtype != dtype)
        fill = Scalar::of(dtype, fill.as_double());
    }
    return graph.add(std::move(node));
  }

 private:
  const Graph& original_;
  std::optional<Precision> requested_;
};

}  // namespace

Graph settle_precision(const Graph& graph, std::optional<Precision> requested) {
  Graph result = rewrite(graph, Widener(graph, requested));
  for (size_t i = 0; i < result.outputs.size(); ++i) {
    const Node& before = graph[graph.outputs[i].node];
    result.source = before.source;
    result.outputs[i].node = result.convert(result.outputs[i].node, before.dtype);
  }
  return result;
}

}  // namespace ingot
