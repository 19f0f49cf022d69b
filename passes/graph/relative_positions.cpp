#include "passes/graph/relative_positions.h"

#include <algorithm>
#include <map>

#include "passes/graph/fold.h"
#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

/// A smaller matrix costs little to store.
constexpr int64_t least_elements = 1 << 12;

/// The two axes of a Toeplitz matrix within a tensor. Its table has the tensor's other axes, and
/// then one for the diagonals.
struct Diagonals {
  int row;
  int column;
  bool operator==(const Diagonals&) const = default;

  Indices others(Indices all) const {
    all.erase(all.begin() + std::max(row, column));
    all.erase(all.begin() + std::min(row, column));
    return all;
  }

  Shape table_shape(const Shape& shape) const {
    Shape table = others(shape);
    table.push_back(shape[row] + shape[column] - 1);
    return table;
  }

  /// Where the element at some coordinates of the tensor lies in the table.
  Indices place(const Indices& coordinates, const Shape& shape) const {
    Indices place = others(coordinates);
    place.push_back(coordinates[column] - coordinates[row] + shape[row] - 1);
    return place;
  }

  /// An access over the tensor's axes as one over the table's, if it is constant along diagonals.
  std::optional<Access> over_table(const Access& access, const Shape& shape) const {
    const Indices table = axes(table_shape(shape));
    const Variable anywhere{Variable::Kind::value, 0, 0, shape[row].high() - 1};
    Indices point(shape.size());
    auto other = table.begin();
    for (int i = 0; i < std::ssize(shape); ++i) {
      if (i != row && i != column) point[i] = *other++;
    }
    point[row] = Index(anywhere);
    point[column] = point[row] + table.back() - (shape[row] - 1);
    const Access moved = access.at(point);
    return moved.uses(anywhere) ? std::nullopt : std::optional(moved);
  }
};

struct Table {
  Diagonals diagonals;
  NodeId node;
};

/// Builds a table beside each Toeplitz node. Those that no gather needs are dropped afterwards.
class Tabulator {
 public:
  NodeId operator()(Graph& result, Node node, NodeId) {
    graph_ = &result;
    rewrite_body(node, tabulate_relative_positions);
    const std::optional<Table> table = table_of(node);
    const NodeId id = table && node.is<node::Gather>()
                          ? result.view(table->node, node.shape,
                                        {table->diagonals.place(axes(node.shape), node.shape)})
                          : result.add(std::move(node));
    if (table) tables_.emplace(id, *table);
    return id;
  }

 private:
  std::optional<Table> table_of(const Node& node) {
    if (node.is<node::Iota>()) return table_of_iota(node);
    if (as_plain_view(node)) return table_of_view(node);
    if (node.is<node::Map>() || node.is<node::Check>() || node.is<node::Gather>())
      return table_of_elementwise(node);
    return std::nullopt;
  }

  std::optional<Table> table_of_iota(const Node& node) {
    const Index& value = node.as<node::Iota>()->value;
    std::vector<int> used;
    for (int i = 0; i < node.rank(); ++i) {
      if (value.uses({Variable::Kind::axis, i})) used.push_back(i);
    }
    if (used.size() != 2) return std::nullopt;
    const Index& rows = node.shape[used[0]];
    const Index& columns = node.shape[used[1]];
    if (rows.low() < 1 || columns.low() < 1 || rows.high() * columns.high() < least_elements)
      return std::nullopt;
    const Diagonals diagonals{used[0], used[1]};
    const std::optional<Access> formula = diagonals.over_table({{value}}, node.shape);
    if (!formula) return std::nullopt;
    return Table{diagonals, graph_->iota(node.dtype, diagonals.table_shape(node.shape),
                                         formula->coordinates[0])};
  }

  /// The view must keep both axes whole.
  std::optional<Table> table_of_view(const Node& node) {
    const auto found = tables_.find(node.operands[0]);
    if (found == tables_.end()) return std::nullopt;
    const auto& [inner, table] = found->second;
    const Shape before = (*graph_)[node.operands[0]].shape;
    const Indices& coordinates = node.as<node::View>()->access.coordinates;
    const auto kept_as = [&](int i) {
      const std::optional<Variable> v = coordinates[i].as_variable();
      return v && v->kind == Variable::Kind::axis && node.shape[v->id] == before[i] ? v->id : -1;
    };
    const Diagonals diagonals{kept_as(inner.row), kept_as(inner.column)};
    if (diagonals.row < 0 || diagonals.column < 0 || diagonals.row == diagonals.column)
      return std::nullopt;
    const auto access = diagonals.over_table({inner.place(coordinates, before)}, node.shape);
    if (!access) return std::nullopt;
    return Table{diagonals, graph_->view(table, diagonals.table_shape(node.shape), *access)};
  }

  std::optional<Table> table_of_elementwise(Node node) {
    auto* gather = std::get_if<node::Gather>(&node.kind);
    const auto operands = std::span(node.operands).subspan(gather ? 1 : 0);
    const auto first =
        std::ranges::find_if(operands, [&](NodeId id) { return tables_.contains(id); });
    if (first == operands.end()) return std::nullopt;
    const Diagonals diagonals = tables_.at(*first).diagonals;
    for (NodeId& operand : operands) {
      operand = operand_table(operand, diagonals);
      if (!operand) return std::nullopt;
    }
    if (gather) {
      const std::optional<Access> access = diagonals.over_table(gather->access, node.shape);
      if (!access) return std::nullopt;
      gather->access = *access;
    }
    node.shape = diagonals.table_shape(node.shape);
    return Table{diagonals, graph_->add(std::move(node))};
  }

  /// No node unless the operand has a table for these diagonals, or is a broadcast along them.
  NodeId operand_table(NodeId id, const Diagonals& diagonals) {
    if (const auto found = tables_.find(id); found != tables_.end())
      return found->second.diagonals == diagonals ? found->second.node : NodeId{};
    const Node node = (*graph_)[id];
    const Shape shape = diagonals.table_shape(node.shape);
    if (const std::optional<Scalar> splat = as_splat(*graph_, id))
      return graph_->splat(*splat, shape);
    const auto* view = as_plain_view(node);
    const auto access = view ? diagonals.over_table(view->access, node.shape) : std::nullopt;
    return access ? graph_->view(node.operands[0], shape, *access) : NodeId{};
  }

  Graph* graph_ = nullptr;
  std::map<NodeId, Table> tables_;  // by the new graph's nodes
};

}  // namespace

Graph tabulate_relative_positions(const Graph& graph) { return rewrite(graph, Tabulator()); }

}  // namespace ingot
