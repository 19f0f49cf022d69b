// Finds what follows the rounding of a requantization: a zero point, and perhaps a ReLU.
#pragma once

#include <optional>
#include <vector>

#include "passes/graph/walk.h"

namespace ingot {

struct Requantization {
  NodeId result;  // the rounded value plus the zero point: the rounding itself if there is none
  int64_t zero_point = 0;
  /// Whether results below the zero point are clamped away, so that negative ties may go either
  /// way.
  bool has_relu = false;
};

/// The rounding of a `Quantize`, if the node is the conversion that ends one. A model's own Round
/// and Cast are two source nodes, and must stay exact.
NodeId rounding_of_quantize(const Graph& graph, NodeId id);
/// Whether the graph, or a loop's body in it, has such a conversion.
bool has_quantize(const Graph& graph);

class RequantizationMatcher {
 public:
  /// It looks only at the nodes that pass `is_visible`, if that is given.
  explicit RequantizationMatcher(const Graph& graph, NodeTest is_visible = {});

  Requantization match(NodeId rounding) const;
  /// The node's one user, if that is a map of this kind with the node first.
  NodeId only_user(NodeId id, Op op) const;
  /// The second operand of a node, if there is a node, and that operand is one number.
  std::optional<double> second_operand(NodeId id) const;

 private:
  const Graph& graph_;
  NodeTest is_visible_;
  std::vector<NodeIds> users_;
};

}  // namespace ingot
