#include "passes/schedule/generator.h"

namespace ingot::gpu {

Candidates candidates(const Problem& /*problem*/) { return {}; }

}  // namespace ingot::gpu
