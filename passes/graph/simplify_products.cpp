#include "passes/graph/simplify_products.h"

#include <algorithm>

#include "passes/graph/fold.h"
#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

/// An axis of a domain, and the inner one of two factors of its extent.
struct Factor {
  int axis;
  Index inner;
  bool operator==(const Factor&) const = default;
};

std::optional<Factor> find_factor(const Index& index, const Shape& domain) {
  if (!index.has_products()) return std::nullopt;
  for (const Term& term : index.terms()) {
    const Atom& atom = *term.atom;
    for (const Index* side : {&atom.left, &atom.right}) {
      if (std::optional<Factor> inner = find_factor(*side, domain)) return inner;
    }
    if (atom.kind != Atom::Kind::quotient || atom.left.terms().size() != 1) continue;
    // A divisor's constant factor comes first: i / 4w is (i / 4) / w.
    const Atom& first = *atom.left.terms()[0].atom;
    const Index unit = first.kind == Atom::Kind::divide ? first.right : 1;
    const Variable own = atom.left.variables()[0];
    if (own.kind != Variable::Kind::axis || atom.left != Index(own) / unit) continue;
    const Index inner = atom.right * unit;
    if (domain[own.id] % inner == 0) return Factor{own.id, inner};
  }
  return std::nullopt;
}

std::optional<Factor> find_factor(const Access& access, const Shape& domain) {
  for (const Index& coordinate : access.coordinates) {
    if (std::optional<Factor> factor = find_factor(coordinate, domain)) return factor;
  }
  return std::nullopt;
}

/// A map follows its operands only if all do, or some would lose their fused kernel.
std::optional<Factor> factor_of_map(const Graph& graph, const Node& map) {
  std::optional<Factor> common;
  for (const NodeId id : map.operands) {
    if (is_broadcast(graph, id) || graph[id].is<node::Iota>()) continue;
    const auto* view = as_plain_view(graph[id]);
    const std::optional<Factor> own = view ? find_factor(view->access, map.shape) : std::nullopt;
    if (!own || (common && common != own)) return std::nullopt;
    common = own;
  }
  return common;
}

/// A product of two run-time tensors may be part of an attention, which needs its keys on one axis.
std::optional<Factor> factor_of_product(const Graph& graph, const Node& product) {
  const std::vector<const Access*> accesses = accesses_of(product);
  for (const int i : {0, 1}) {
    const Node& weights = graph[product.operands[1 - i]];
    const auto* view = as_plain_view(graph[product.operands[i]]);
    if (!view || !(weights.is<node::Constant>() || weights.is<node::Dequantize>())) continue;
    std::optional<Factor> factor =
        find_factor(view->access.at(accesses[i]->coordinates), domain_of(product));
    if (factor && factor->axis < product.rank() && accesses[i]->guards.empty() &&
        !accesses[1 - i]->uses({Variable::Kind::axis, factor->axis}))
      return factor;
  }
  return std::nullopt;
}

std::optional<Factor> factor_of(const Graph& graph, const Node& node) {
  if (node.is<node::Map>()) return factor_of_map(graph, node);
  if (node.is<node::Contract>()) return factor_of_product(graph, node);
  const auto* reduce = node.as<node::Reduce>();
  if (!reduce || reduce->result != node::Reduce::Result::value) return std::nullopt;
  return find_factor(reduce->access, domain_of(node));
}

}  // namespace

NodeId before_flattening(const Graph& graph, Node node, const std::function<NodeId(Node)>& add) {
  if (is_static(domain_of(node))) return {};
  const std::optional<Factor> factor = factor_of(graph, node);
  if (!factor) return {};
  const auto& [split, inner] = *factor;
  Shape domain = domain_of(node);
  domain[split] = domain[split] / inner;
  domain.insert(domain.begin() + split + 1, inner);
  Indices old_point = axes(domain);
  old_point[split] = old_point[split] * inner + old_point[split + 1];
  old_point.erase(old_point.begin() + split + 1);

  const Shape flat = node.shape;
  const bool is_reduced = split >= node.rank();
  const auto first_reduced = domain.begin() + node.rank() + (is_reduced ? 0 : 1);
  node.shape.assign(domain.begin(), first_reduced);
  if (auto* reduce = std::get_if<node::Reduce>(&node.kind))
    reduce->extents.assign(first_reduced, domain.end());
  for (Access* access : accesses_of(node)) *access = access->at(old_point).within(domain);
  for (NodeId& id : std::span(node.operands).subspan(accesses_of(node).size()))
    id = add({node::View{{old_point}}, {id}, graph[id].dtype, node.shape, node.source});
  const DType dtype = node.dtype;
  const NodeId apart = add(std::move(node));
  if (is_reduced) return apart;
  Indices place = axes(flat);
  place.insert(place.begin() + split + 1, place[split] % inner);
  place[split] = place[split] / inner;
  return add({node::View{{place}}, {apart}, dtype, flat});
}

}  // namespace ingot
