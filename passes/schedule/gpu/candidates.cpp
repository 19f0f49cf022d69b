#include <algorithm>
#include <iterator>

#include "passes/schedule/gpu/attention.h"
#include "passes/schedule/gpu/product.h"
#include "passes/schedule/gpu/rows.h"

namespace ingot::gpu {

Candidates candidates(const Problem& problem) {
  const Node* contraction = problem.contraction();
  if (contraction && contraction->as<node::Contract>()->attends())
    return attention_candidates(problem);
  if (!problem.group.statistics.empty()) return row_candidates(problem);
  Candidates result = product_candidates(problem);
  // Rows would compute an inner contraction again for each column.
  if (problem.group.inner && !result.empty()) return result;
  std::ranges::move(row_candidates(problem), std::back_inserter(result));
  return result;
}

}  // namespace ingot::gpu
