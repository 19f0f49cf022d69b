// Finds the contraction that a tensor is made from element by element, so that whoever reads the
// tensor can compute all of that in place.
#pragma once

#include <optional>
#include <vector>

#include "passes/fuse/group.h"

namespace ingot {

struct Inner {
  Element contraction;  // at the coordinates that the tensor's element needs
  NodeIds nodes;        // from the contraction to the tensor; only the last has other readers
};

std::optional<Inner> find_inner(const Graph& graph, const std::vector<NodeIds>& users,
                                const Element& tensor);

/// The left operand of a contraction, over that one's domain.
Element left_operand(const Node& contraction);

}  // namespace ingot
