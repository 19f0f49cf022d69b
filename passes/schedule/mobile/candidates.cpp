#include "passes/schedule/gpu/rows.h"
#include "passes/schedule/mobile/quads.h"

namespace ingot::mobile {

Candidates candidates(const Problem& problem) {
  Candidates tiles = gpu::quad_candidates(problem);
  return tiles.empty() ? gpu::row_candidates(problem) : tiles;
}

}  // namespace ingot::mobile
