// Cancels slices of concatenations. Converters stack a recurrent layer's results by slicing the
// stack at each step and joining it up again, which would copy all of it every time.
#pragma once

#include <functional>

#include "ir/graph.h"

namespace ingot {

/// If `part` is a slice along `axis` of a concatenation along that axis, the same value made from
/// that concatenation's own parts; otherwise `part`. New nodes join `graph` through `add`.
NodeId cancel_slice_of_concat(const Graph& graph, NodeId part, int axis,
                              const std::function<NodeId(Node)>& add);

}  // namespace ingot
