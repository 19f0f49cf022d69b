// What graph passes share. A pass reads one graph and builds another.
#pragma once

#include <functional>
#include <vector>

#include "ir/graph.h"

namespace ingot {

/// Adds a node's replacement to the new graph, and returns it. The node's operands are already
/// those of the new graph. Inputs must stay inputs.
using Rewriter = std::function<NodeId(Graph& result, Node node, NodeId old_id)>;

/// Rewrites every node that an output needs. Nodes that end up unused are dropped.
Graph rewrite(const Graph& graph, const Rewriter& rewriter);

/// Applies a pass to the body, if the node is a loop.
void rewrite_body(Node& node, const std::function<Graph(const Graph&)>& pass);

/// For each node, those that have it as an operand.
std::vector<NodeIds> users_of(const Graph& graph);

bool is_output(const Graph& graph, NodeId id);

bool is_map(const Node& node, Op op);

/// The node as a view that only moves elements: it has no guards, and no buffer of its own.
const node::View* as_plain_view(const Node& node);

/// Whether it is a contraction or an attention, of which a kernel has at most one.
bool multiplies(const Node& node);
/// Whether such a node multiplies `operand`, which an attention's masks and biases it does not.
bool is_factor(const Node& node, NodeId operand);
/// The extents of such a node, or of a reduction.
const Shape& reduced_extents(const Node& node);
/// What the node's accesses run over: its shape, then any such extents.
Shape domain_of(const Node& node);
/// Whether a coordinate in one of the node's accesses moves with those extents.
bool is_reduced(const Node& node, const Index& coordinate);

/// The accesses through which a node reads its first operands.
std::vector<Access*> accesses_of(Node& node);
std::vector<const Access*> accesses_of(const Node& node);

}  // namespace ingot
