// Brings a graph into the form that later passes expect, without changing any result.
#pragma once

#include "ir/graph.h"

namespace ingot {

/// Afterwards:
/// - what can be computed at build time is, unless that would take much more space;
/// - a view is part of the access of whatever reads it, where that has one, loses no halo by it,
///   and stays within the limit of ir/complexity.h;
/// - a concatenation of slices of another takes that one's parts instead;
/// - a gather or scatter whose indices follow a formula uses the formula;
/// - reduced axes are split where that rids an access of division;
/// - no node is computed twice, is unused, or reads an empty tensor.
Graph simplify(const Graph& graph);

}  // namespace ingot
