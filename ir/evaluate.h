// The meaning of a graph, computed a whole tensor at a time. It folds constants, and gives the
// reference results that compiled code is compared with.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace ingot {

/// The values of the variables that are not coordinates.
struct Bindings {
  std::vector<int64_t> symbols;
  std::vector<int64_t> counters;
  std::map<int, int64_t> defined;  // by the `Define` nodes so far
};

/// One node of any kind but input, loop and result. Views stay lazy where they can, and a map of
/// broadcasts stays a broadcast.
Tensor evaluate(const Node& node, std::span<const Tensor> operands, const Bindings& bindings = {});

/// All outputs from all inputs, those of states included.
std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs,
                             const Bindings& given = {});

}  // namespace ingot
