// Links objects into a flat image that runs at any address with its alignment.
#pragma once

#include <span>

#include "emitters/llvm/compile.h"
#include "ir/program.h"

namespace ingot {

/// Throws `Bug` if the objects import a symbol, hold writable data or depend on their address.
Code link_image(std::span<const Object> objects, const Target& target);

}  // namespace ingot
