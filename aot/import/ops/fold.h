// What is known of a node's value while its graph is still being built. Nothing is computed until
// it is asked for, and nothing twice.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "aot/import/ops/value.h"

namespace ingot::ops {

/// A tensor of a fixed shape with these elements, in a form that `Folder::indices` reads back.
Value from_indices(Graph& graph, DType dtype, const Shape& shape, const Indices& elements);

class Folder {
 public:
  explicit Folder(const Graph& graph) : graph_(graph) {}

  /// Whether the node depends on no input, symbol or loop.
  bool is_constant(NodeId id);
  std::optional<Tensor> tensor(NodeId id);
  /// The elements of a small tensor of whole numbers, as expressions over symbols and counters.
  /// This is what keeps a model's own shape arithmetic symbolic.
  std::optional<Indices> indices(NodeId id);
  /// The same for a short list of i32 or i64, whatever decides it. An element that no index
  /// expresses is a *leaf*, a variable of its own, and sums and multiples of one leaf stay
  /// formulas.
  Indices formulas(NodeId id);
  static bool is_leaf(const Variable& variable) { return variable.kind == Variable::Kind::value; }
  /// The node and the row-major position that a leaf stands for.
  std::pair<NodeId, int64_t> origin_of(const Variable& leaf) const { return leaves_[leaf.id - 1]; }

  /// The input ports whose values the node depends on.
  std::vector<int> inputs_behind(NodeId id) const;
  /// The same, if all are short lists that a user might bind; otherwise none.
  std::vector<int> settings_behind(NodeId id) const;

 private:
  /// The node and what it needs, operands first, leaving out what lies behind `is_given`.
  NodeIds needed_for(NodeId id, const std::function<bool(NodeId)>& is_given) const;
  std::optional<Indices> compute_indices(NodeId id);
  Index unexpressed(NodeId id, int64_t position);
  std::optional<Index> element(const Node& node, int64_t position) const;
  std::optional<Index> read(NodeId operand, const Access& access) const;

  const Graph& graph_;
  std::vector<bool> constant_;
  std::map<NodeId, Tensor> tensors_;
  std::map<NodeId, std::optional<Indices>> indices_;
  std::vector<std::pair<NodeId, int64_t>> leaves_;
};

}  // namespace ingot::ops
