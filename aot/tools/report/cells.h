// What the report's tables have in common. However long a name is, it leaves room for the rest.
#pragma once

#include <string>

#include "aot/bundle/description.h"
#include "aot/io/html.h"

namespace ingot {

/// Of the launch's row in its variant's section.
std::string launch_anchor(size_t variant, size_t launch);

Html kernel_cell(const Description& launch, const std::string& anchor);
Html sources_cell(const Description& launch);
/// Two cells: a percentage of the total, and a bar that the largest fills.
Html share_cells(double part, double total, double largest);

}  // namespace ingot
