// Measures the processor that this program runs on.
#pragma once

#include "aot/tools/probe/findings.h"

namespace ingot::probe {

/// Caches are those of one core. Peaks are of `threads` together, or of one a processor for 0.
Findings probe_cpu(const Request& request, int threads);

}  // namespace ingot::probe
