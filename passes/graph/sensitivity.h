// Finds the contractions whose results may round a little differently from the direct sum.
//
// A result may not if it reaches an operation that can turn a rounding error into a large one: a
// comparison, a rounding, a cast to an integer, a root, a logarithm, a power or a divisor, other
// than those of a norm with an epsilon. It reaches one through anything but a product with learned
// weights, after which no value is exact whichever way it is summed. Whatever enters a loop, leaves
// its body or is kept as state is taken to reach one.
#pragma once

#include <set>

#include "ir/graph.h"

namespace ingot {

/// Of the graph and of its loops' bodies.
std::set<const Node*> find_tolerant_contractions(const Graph& graph);

/// Whether a sample of the weights has both signs and many magnitudes. Those that count, average,
/// select or take differences do not, and their users may rely on exact results.
bool look_learned(const Tensor& weights);

}  // namespace ingot
