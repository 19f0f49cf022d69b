#include <algorithm>
#include <iterator>

#include "passes/schedule/gpu/product.h"
#include "passes/schedule/gpu/quads.h"
#include "passes/schedule/gpu/rows.h"

namespace ingot::gpu {

Candidates candidates(const Problem& problem) {
  if (problem.target.gpu.mobile) {
    Candidates quads = quad_candidates(problem);
    return quads.empty() ? row_candidates(problem) : quads;
  }
  Candidates result = product_candidates(problem);
  std::ranges::move(row_candidates(problem), std::back_inserter(result));
  return result;
}

}  // namespace ingot::gpu
