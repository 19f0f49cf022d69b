// Turns a costly function from one byte to another, such as a quantized SiLU, into a look-up in a
// table. The evaluator fills the table, so the results are its own.
#pragma once

#include "ir/graph.h"
#include "ir/target.h"

namespace ingot {

Graph tabulate_bytes(const Graph& graph, const CpuTraits& cpu);

}  // namespace ingot
