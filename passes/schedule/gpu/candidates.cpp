#include <algorithm>
#include <iterator>

#include "passes/schedule/gpu/attention.h"
#include "passes/schedule/gpu/product.h"
#include "passes/schedule/gpu/rows.h"

namespace ingot::gpu {

Candidates candidates(const Problem& problem) {
  if (problem.attention()) return attention_candidates(problem);
  if (!problem.group.statistics.empty()) return row_candidates(problem);
  Candidates result = product_candidates(problem);
  std::ranges::move(row_candidates(problem), std::back_inserter(result));
  return result;
}

}  // namespace ingot::gpu
