// The top of a report: the few launches that cost most, and the model's nodes behind them.
#pragma once

#include <string>
#include <vector>

#include "aot/bundle/description.h"
#include "aot/io/html.h"
#include "aot/tools/report/timings.h"

namespace ingot {

/// A table by time for each profiled entry point. With no profile, one by arithmetic for each entry
/// point of the first variant.
Html show_costs(const Description& bundle, const std::vector<std::vector<Timing>>& timings);

}  // namespace ingot
