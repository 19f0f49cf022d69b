// The index expressions that a node holds, whatever its kind, and what it depends on through them.
#pragma once

#include <set>

#include "ir/graph.h"

namespace ingot {

/// Its extents, coordinates and guards, and those of every node in a loop's body.
Indices expressions(const Node& node);

/// The numbers of the symbols that some other node defines.
std::set<int> defined_symbols(const Indices& indices);
std::set<int> defined_symbols(const Node& node);

/// For each node: its operands, and then the `Define` nodes of this graph whose symbols it uses.
std::vector<NodeIds> dependencies_of(const Graph& graph);
/// For each node, whether it is an input or an output depends on it.
std::vector<bool> find_live_nodes(const Graph& graph);

}  // namespace ingot
