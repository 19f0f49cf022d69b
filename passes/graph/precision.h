// Settles the precision of floating-point work.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace ingot {

/// Whether a node is a conversion that the model asks for, and not the last step of an operator.
bool is_cast(const Graph& graph, const Node& node);

/// Does all f16 and bf16 arithmetic in f32. Inputs, outputs, states and weights keep their dtypes.
/// A value is rounded to its own dtype before it is returned, compared, made whole or converted,
/// but not on its way to more arithmetic in a wider float, unless it was only cast there and back.
/// Each f32 contraction is marked with what `by_source` has for it, or else with `requested`, with
/// what the importer allowed it, or with what its operands were.
Graph settle_precision(const Graph& graph, std::optional<Precision> requested,
                       const std::map<std::string, Precision>& by_source = {});

}  // namespace ingot
