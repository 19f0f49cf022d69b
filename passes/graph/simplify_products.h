// The simplification that keeps the factors of a variable extent apart. Exporters flatten
// [batch, length] or [height, width] on the way into a layer, and restore them after it.
#pragma once

#include <functional>

#include "ir/graph.h"

namespace ingot {

/// If a map, a reduction or a product with weights reads a flattened view, and so would divide a
/// coordinate by a run-time value: the same node over both factors, flattened afterwards. The
/// reshapes around it then cancel. Otherwise no node. `add` simplifies a node and adds it.
NodeId before_flattening(const Graph& graph, Node node, const std::function<NodeId(Node)>& add);

}  // namespace ingot
