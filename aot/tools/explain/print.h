// Draws an expression as trees, a value a line. A value that is used twice, or lies deep, is drawn
// once as a tree of its own and elsewhere named, so the text is linear in the number of nodes.
#pragma once

#include <string>

#include "aot/tools/explain/expression.h"

namespace ingot::ptx {

/// Shows `depth` levels of instructions, counted from the nearest root.
std::string draw(const Expression& expression, int depth);

}  // namespace ingot::ptx
