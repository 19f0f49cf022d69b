// Draws a curve, so that a person can judge the steps that were found in it.
#pragma once

#include <string>

#include "aot/tools/probe/findings.h"

namespace ingot::probe {

/// A whole SVG file, with logarithmic axes. It says so if the curve has no clear step.
std::string as_svg(const Curve& curve, const std::string& device);

}  // namespace ingot::probe
