// The layouts that a weight matrix (passes/graph/weights.h) may take in a bundle.
#pragma once

#include <optional>

#include "ir/graph.h"
#include "ir/target.h"
#include "ir/weights.h"

namespace ingot {

/// The layout that all of a target's generators can read, so that entry points which choose
/// different ones share the bytes. There is none if a block would end inside a word.
std::optional<WeightFormat> common_format(const Target& target, const Graph& graph,
                                          const Node& matrix);

}  // namespace ingot
