// Attention on a mobile GPU, without local memory. A thread runs the online softmax of a few
// queries, for as many of their columns as its registers hold, and reads keys and values from the
// caches.
#pragma once

#include "passes/schedule/writer/generator.h"

namespace ingot::mobile {

/// Threads with other columns of a query each compute its scores again. So separate kernels do less
/// work, and attention is accepted only where their scores would take most of the memory.
bool accepts_attention(const Graph& graph, const Node& attention);
Candidates attention_candidates(const Problem& problem);

}  // namespace ingot::mobile
