#include "passes/graph/precision.h"

#include <algorithm>
#include <array>
#include <vector>

#include "passes/graph/rewrite.h"
#include "passes/graph/weights.h"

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

bool is_conversion(const Node& node) { return is_map(node, Op::convert); }

/// Whether a node converts f16 or bf16 to a float that holds all their values.
bool widens_halves(const Graph& graph, const Node& node) {
  if (!is_conversion(node) || !is_float(node.dtype) || bits(node.dtype) < 32) return false;
  const DType from = graph[node.operands[0]].dtype;
  return wide(from) != from;
}

/// For each node, whether its very digits are seen: as it is, or only moved, it is returned,
/// compared, made whole or converted to something other than a float.
std::vector<bool> find_observed(const Graph& graph) {
  std::vector<bool> observed(graph.size());
  for (const Port& port : graph.outputs) observed[port.node.number] = true;
  for (int i = graph.size(); i-- > 0;) {
    const Node& node = graph[{i}];
    const bool moves = node.is<node::View>() || node.is<node::Gather>() || node.is<node::Concat>();
    const bool leaves_floats = !is_float(node.dtype) && !node.is<node::Loop>();
    if (!is_abrupt(node) && !leaves_floats && !(moves && observed[i])) continue;
    for (const NodeId operand : node.operands) observed[operand.number] = true;
  }
  return observed;
}

/// For each node, whether it widens f16 or bf16 values that must be rounded first: because the
/// result is observed, or because the model casts to f16 or bf16 and straight back, which has no
/// other purpose. An operator that computes in f32 converts too, but shares its source with the
/// work in between.
std::vector<bool> find_rounding_casts(const Graph& graph) {
  const std::vector<NodeIds> users = users_of(graph);
  const std::vector<bool> observed = find_observed(graph);
  std::vector<bool> rounds(graph.size());
  for (const NodeId id : graph.ids()) {
    if (!widens_halves(graph, graph[id])) continue;
    NodeId origin = graph[id].operands[0];
    while (graph[origin].is<node::View>()) origin = graph[origin].operands[0];
    const auto is_own_work = [&](NodeId user) {
      return graph[user].source == graph[id].source && !is_conversion(graph[user]);
    };
    rounds[id.number] =
        observed[id.number] ||
        (is_cast(graph, graph[origin]) && std::ranges::none_of(users[id.number], is_own_work));
  }
  return rounds;
}

Precision precision_of(DType left, DType right) {
  if (left == right && left == DType::f16) return Precision::f16;
  if (left == right && left == DType::bf16) return Precision::bf16;
  return Precision::exact;
}

/// A node's replacement is either as narrow as the node was, or f32. Its users convert as needed.
class Widener {
 public:
  Widener(const Graph& original, std::optional<Precision> requested,
          const std::map<std::string, Precision>& by_source)
      : original_(original),
        requested_(requested),
        by_source_(by_source),
        rounds_(find_rounding_casts(original)),
        recipes_(find_weight_recipes(original)) {}

  NodeId operator()(Graph& graph, Node node, NodeId old_id) const {
    if (recipes_[old_id.number]) return graph.add(std::move(node));
    const auto old_dtype = [&](size_t i) { return original_[original_[old_id].operands[i]].dtype; };
    const auto convert_operand = [&](size_t i, DType dtype) {
      node.operands[i] = graph.convert(node.operands[i], dtype);
    };
    const auto is_as_before = [&](NodeId operand) { return graph[operand].dtype == node.dtype; };
    const auto* map = node.as<node::Map>();

    if (widens_halves(original_, original_[old_id]) && !rounds_[old_id.number])
      return graph.convert(node.operands[0], node.dtype);
    if (auto* contract = std::get_if<node::Contract>(&node.kind)) {
      node.dtype = wide(node.dtype);
      if (node.dtype == DType::f32 && is_float(old_dtype(0)) && is_float(old_dtype(1))) {
        if (contract->precision == Precision::exact)
          contract->precision = precision_of(old_dtype(0), old_dtype(1));
        const auto own = by_source_.find(node.source);
        contract->precision =
            own != by_source_.end() ? own->second : requested_.value_or(contract->precision);
      }
    } else if (node.is<node::View>() || node.is<node::Gather>()) {
      node.dtype = graph[node.operands[0]].dtype;
    } else if (node.is<node::Loop>() || node.is<node::Scatter>() || node.is<node::Sort>() ||
               (map && (map->op == Op::convert || map->op == Op::bitcast))) {
      for (size_t i = 0; i < node.operands.size(); ++i) convert_operand(i, old_dtype(i));
      if (map && map->op == Op::convert && old_dtype(0) == wide(node.dtype))
        return node.operands[0];
      rewrite_body(
          node, [&](const Graph& body) { return settle_precision(body, requested_, by_source_); });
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
  const std::map<std::string, Precision>& by_source_;
  std::vector<bool> rounds_;
  std::vector<bool> recipes_;
};

}  // namespace

bool is_cast(const Graph& graph, const Node& node) {
  if (!is_conversion(node)) return false;
  const Node& operand = graph[node.operands[0]];
  return operand.source != node.source || is_conversion(operand);
}

Graph settle_precision(const Graph& graph, std::optional<Precision> requested,
                       const std::map<std::string, Precision>& by_source) {
  Graph result = rewrite(graph, Widener(graph, requested, by_source));
  for (size_t i = 0; i < result.outputs.size(); ++i) {
    const Node& before = graph[graph.outputs[i].node];
    result.source = before.source;
    result.outputs[i].node = result.convert(result.outputs[i].node, before.dtype);
  }
  return result;
}

}  // namespace ingot
