#include "passes/graph/fold.h"

#include <algorithm>

#include "ir/elements.h"
#include "ir/evaluate.h"
#include "passes/graph/precision.h"
#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

/// Results up to this many elements are worth storing whatever they were made from.
constexpr int64_t small_size = 1 << 16;

bool is_known(const Index& index) {
  return !index.uses(Variable::Kind::symbol) && !index.uses(Variable::Kind::counter);
}

bool is_known(const Access& access) {
  const auto known = [](const Index& index) { return is_known(index); };
  return std::ranges::all_of(access.coordinates, known) &&
         std::ranges::all_of(access.guards, known);
}

bool has_known_settings(const Node& node) {
  if (const auto* iota = node.as<node::Iota>()) return is_known(iota->value);
  if (const auto* scatter = node.as<node::Scatter>()) return is_known(scatter->access);
  if ((node.is<node::Reduce>() || multiplies(node)) && !is_static(reduced_extents(node)))
    return false;
  return std::ranges::all_of(accesses_of(node), [](const Access* a) { return is_known(*a); });
}

/// The number of elements that the result stores. A map keeps the broadcasts that all its operands
/// have.
int64_t stored_size(const Node& node, const std::vector<Tensor>& operands) {
  Dims dims = bounds(node.shape);
  for (size_t i = 0; node.is<node::Map>() && i < dims.size(); ++i) {
    if (std::ranges::all_of(operands, [&](auto& operand) { return operand.strides[i] == 0; }))
      dims[i] = 1;
  }
  return element_count(dims);
}

/// Whether a map's result, whose stored elements lie side by side, has an infinity in f16.
bool overflows_f16(const Tensor& result) {
  if (result.dtype != DType::f16) return false;
  for (int64_t i = 0, size = result.stored_size(); i < size; ++i) {
    if ((load_element<uint16_t>(result.data, i) & 0x7fff) == 0x7c00) return true;
  }
  return false;
}

}  // namespace

std::optional<Tensor> fold(const Graph& graph, const Node& node) {
  if (node.is<node::Input>() || node.is<node::Constant>() || node.is<node::Dequantize>() ||
      node.is<node::Loop>() || node.is<node::Check>() || node.is<node::Define>())
    return {};
  std::vector<Tensor> operands;
  int64_t operand_size = 0;
  for (const NodeId id : node.operands) {
    const auto* constant = graph[id].as<node::Constant>();
    if (!constant) return {};
    operands.push_back(constant->value);
    operand_size += constant->value.stored_size();
  }
  if (!is_static(node.shape) || !has_known_settings(node)) return {};

  if (const auto* view = node.as<node::View>()) {
    if (view->keep) return {};
    if (auto lazy = lazy_view(operands[0], bounds(node.shape), view->access)) return lazy;
    // Large weights stay where they are: whatever reads them takes the view into its access.
    operand_size = 0;
  }
  // A gather is slow, and its indices are stored anyway: a position bias has a set for all heads.
  const int64_t most_growth = node.is<node::Gather>() ? 16 : 2;
  if (stored_size(node, operands) > std::max(small_size, most_growth * operand_size)) return {};
  Tensor result = evaluate(node, operands);
  // Such arithmetic is folded later, once it is in f32.
  if (node.is<node::Map>() && !is_cast(graph, node) && overflows_f16(result)) return {};
  return result;
}

std::optional<Scalar> as_splat(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (const auto* constant = node.as<node::Constant>()) return constant->value.as_splat();
  if (!as_plain_view(node)) return {};
  return as_splat(graph, node.operands[0]);
}

bool is_broadcast(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const int64_t size = element_count(node.shape);
  if (const auto* constant = node.as<node::Constant>()) return constant->value.stored_size() < size;
  return as_plain_view(node) && element_count(graph[node.operands[0]].shape) < size;
}

Tensor without_broadcasts(Tensor tensor) {
  for (int i = 0; i < tensor.rank(); ++i) {
    if (tensor.strides[i] == 0) tensor.shape[i] = std::min<int64_t>(tensor.shape[i], 1);
  }
  return tensor;
}

}  // namespace ingot
