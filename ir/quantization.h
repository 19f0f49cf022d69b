// What the `Quantize` and `Dequantize` nodes mean, in terms of the other nodes.
#pragma once

#include "ir/graph.h"

namespace ingot {

/// The size of the blocks of such a node along each axis, or null for any other node.
const Dims* blocks_of(const Node& node);

/// The coordinates of the scale, zero point or minimum that serves the element at `point`.
/// `parameter` is the shape of that operand.
Indices parameter_at(const Node& node, const Shape& parameter, const Indices& point);

/// Adds the maps that compute such a node, whose operands are in `graph`.
NodeId add_arithmetic(Graph& graph, const Node& node);

/// Adds the maps that make an i8 of an i4, or a u8 of a u4. Any other tensor is returned as it is.
NodeId add_widened_int4(Graph& graph, NodeId integers);

}  // namespace ingot
