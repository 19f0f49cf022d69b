// The nodes of a JSON graph: {"op": ..., "args": [...]} and the attributes of that operator.
#pragma once

#include "aot/import/json/scope.h"

namespace ingot::json {

/// Adds a node to the graph, and defines its name if it has one. An `assign` gives no value.
Value build_node(Scope& scope, const Element& node);
/// A name, perhaps with a subscript, or a node.
Value build_value(Scope& scope, const Element& element);

}  // namespace ingot::json
