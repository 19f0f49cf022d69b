// The status word, through which a call reports its first failed check to the loader.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace ingot {

/// The state that stands for the status word. It is no part of a program's interface.
inline constexpr std::string_view status_name = "ingot.status";

/// Replaces the checks, and the bounds of `while` loops, by ordinary nodes that compute the status
/// word. Indices then go straight to their readers, which do not wait for the verdict. The word
/// keeps a value that is not zero, and otherwise takes the position, from 1, of a message that is
/// added to `failures`. A graph in which nothing can fail gets no such state.
Graph compute_status(const Graph& graph, std::vector<std::string>& failures);

}  // namespace ingot
