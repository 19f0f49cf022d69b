// Chooses how each stored tensor lies in memory, where that is ours to choose.
#pragma once

#include <vector>

#include "ir/layout.h"
#include "passes/fuse/group.h"

namespace ingot {

struct LayoutRules {
  /// Padding that a window reads is a halo, and a grouped convolution's channels lie together.
  bool halos = false;
  /// What a contraction may round to one of these types is stored rounded.
  bool stores_f16_operands = false;
  bool stores_bf16_operands = false;
  /// A weight matrix is contiguous along its depth.
  bool weights_by_column = false;
  /// A tensor is not transposed for a contraction that sums fewer neighbours than this.
  int64_t least_transposed_depth = 0;
  /// A small constant mask or bias of an attention is contiguous along the queries.
  bool modifiers_by_query = false;
};

/// A layout for every input, constant, loop result and root, by node. The axis that its writer or
/// its readers run along is innermost.
std::vector<Layout> choose_layouts(const Graph& graph, const std::vector<Group>& groups,
                                   const LayoutRules& rules);

}  // namespace ingot
