#include "passes/schedule/gpu/rows.h"
#include "passes/schedule/mobile/attention.h"
#include "passes/schedule/mobile/vec4_tiles.h"

namespace ingot::mobile {

Candidates candidates(const Problem& problem) {
  if (problem.attention()) return attention_candidates(problem);
  Candidates tiles = gpu::vec4_candidates(problem);
  return tiles.empty() ? gpu::row_candidates(problem) : tiles;
}

}  // namespace ingot::mobile
