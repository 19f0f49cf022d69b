// Draws one entry point's arena: launches run to the right, and addresses upwards.
#pragma once

#include <string>
#include <vector>

#include "aot/bundle/lifetimes.h"
#include "aot/io/html.h"

namespace ingot {

struct ChartLaunch {
  size_t number = 0;   // in its variant
  std::string anchor;  // of its row
  std::string label;
  int64_t bytes_in_use = 0;
};

/// An SVG, in which each buffer links to the launch that first writes it.
Html arena_chart(const std::vector<Lifetime>& buffers, const std::vector<ChartLaunch>& launches,
                 int64_t arena_bytes);

}  // namespace ingot
