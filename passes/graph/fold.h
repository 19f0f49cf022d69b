// Computes at build time what does not depend on the inputs.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace ingot {

/// The value of a node whose operands, in `graph`, are constants. There is none if it depends on a
/// run-time length, would take much more space than its operands, or overflows f16.
std::optional<Tensor> fold(const Graph& graph, const Node& node);

/// The one value of a constant that has one, or of a plain view of such a constant.
std::optional<Scalar> as_splat(const Graph& graph, NodeId id);

/// Whether a node is a constant or a plain view that repeats fewer elements than it has.
bool is_broadcast(const Graph& graph, NodeId id);

/// The tensor with each broadcast axis cut down to one element.
Tensor without_broadcasts(Tensor tensor);

}  // namespace ingot
