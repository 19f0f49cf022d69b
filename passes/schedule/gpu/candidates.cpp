#include <algorithm>
#include <iterator>

#include "passes/schedule/gpu/product.h"
#include "passes/schedule/gpu/rows.h"

namespace ingot::gpu {

Candidates candidates(const Problem& problem) {
  Candidates result = product_candidates(problem);
  std::ranges::move(row_candidates(problem), std::back_inserter(result));
  return result;
}

}  // namespace ingot::gpu
