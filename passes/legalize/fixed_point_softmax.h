// Softmax in i32, for a model that quantizes its probabilities.
#pragma once

#include <optional>

#include "passes/legalize/affine.h"

namespace ingot {

struct Softmax {
  NodeId logits;
  std::vector<int> axes;  // that it sums over
};

/// If the node is the last of a softmax as importers write it, with rows of a fixed length.
std::optional<Softmax> match_softmax(const Graph& graph, NodeId id);

/// The terms of `logits` are in `graph`.
std::optional<Affine> add_softmax(Graph& graph, const Softmax& softmax, const Affine& logits);

}  // namespace ingot
