// How much stack 32-bit Arm code takes, from the frame sizes that LLVM records in its objects.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "emitters/llvm/compile.h"

namespace ingot {

/// For each kernel, its own frame and those of its deepest call into the helper routines.
std::vector<uint32_t> measure_stacks(std::span<const Object> kernels,
                                     std::string_view helpers_object);

}  // namespace ingot
