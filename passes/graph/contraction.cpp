#include "passes/graph/contraction.h"

#include <algorithm>

#include "ir/attention.h"
#include "ir/error.h"
#include "passes/graph/domain.h"
#include "passes/graph/rewrite.h"

namespace ingot {

Contraction::Contraction(const Graph& graph, const Node& node)
    : domain(node.shape), accumulator(node.dtype) {
  const auto* attention = node.as<node::Attention>();
  const auto operand = [&](size_t i) { return Operand{node.operands[i], *accesses_of(node)[i]}; };
  const auto is_known = [&](NodeId id) {
    return graph[id].is<node::Constant>() || graph[id].is<node::Dequantize>();
  };
  precision = attention ? attention->precision : node.as<node::Contract>()->precision;
  rows = operand(0);
  columns = operand(attention ? node::Attention::values : 1);
  if (!attention && is_known(rows.node) && !is_known(columns.node)) std::swap(rows, columns);
  std::ranges::copy(reduced_extents(node), std::back_inserter(domain));
  for (int i = 0; i < std::ssize(domain) - (attention ? 1 : 0); ++i) {
    if (domain[i] == 1) continue;
    const Variable variable{Variable::Kind::axis, i};
    const bool in_rows = attention ? has_own_logits(node, i) : rows.access.uses(variable);
    // Queries share a tile only if they share their keys as well as their values.
    const bool in_columns =
        columns.access.uses(variable) ||
        (attention && attention->accesses[node::Attention::keys].uses(variable));
    if (i >= node.rank()) {
      k.push_back(i);
    } else if (in_columns) {
      (in_rows ? batch : n).push_back(i);
    } else {
      m.push_back(i);
    }
  }
}

int64_t Contraction::size(const std::vector<int>& axes) const {
  return element_count(extents_of(domain, axes));
}

bool Contraction::is_depthwise() const {
  constexpr int64_t few_columns = 4;
  constexpr int64_t largest_filter = 256;
  return !batch.empty() && size(n) < few_columns && size(batch) > size(n) &&
         size(k) <= largest_filter;
}

int Contraction::channel_axis() const {
  if (is_depthwise() && n.empty()) return batch.back();
  if (!n.empty()) return n.back();
  if (!m.empty()) return m.back();
  return batch.empty() ? -1 : batch.back();
}

bool is_packable(const Graph& graph, const Contraction::Operand& operand) {
  const auto varies = [](const Index& index) {
    return index.uses(Variable::Kind::symbol) || index.uses(Variable::Kind::counter);
  };
  return graph[operand.node].is<node::Constant>() &&
         std::ranges::none_of(operand.access.coordinates, varies) && !operand.access.has_fill() &&
         std::ranges::none_of(operand.access.guards, varies);
}

PackedConstant pack(const Graph& graph, const Contraction::Operand& operand, const Dims& shape,
                    const Indices& point, const Indices& guards, DType dtype) {
  expect(is_packable(graph, operand), "only constants are packed");
  const Tensor& source = graph[operand.node].as<node::Constant>()->value;
  Access access = operand.access.at(point);
  access.fill = {source.dtype, 0};
  for (const Index& guard : guards) {
    std::vector<Term> terms(guard.terms().begin(), guard.terms().end());
    std::erase_if(terms,
                  [](const Term& term) { return Index(0, {term}).uses(Variable::Kind::axis); });
    const Index length(0, std::move(terms));
    add_guard(access.guards, guard - length + length.high());
  }
  return {source, shape, std::move(access), dtype};
}

}  // namespace ingot
