// Settles the precision of floating-point work.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace ingot {

/// Does all f16 and bf16 arithmetic in f32. Inputs, outputs, states and weights keep their dtypes,
/// and a value is rounded to its own dtype before it is converted, compared or made whole. Each f32
/// contraction is marked with `requested`, or else with what its operands were.
Graph settle_precision(const Graph& graph, std::optional<Precision> requested);

}  // namespace ingot
