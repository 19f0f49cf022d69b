// Writes kernels as OpenCL C 1.2 that needs no extension, but for f64 where a kernel has it.
#pragma once

#include <span>
#include <string>

#include "ir/kernel.h"

namespace ingot {

/// One program. A kernel takes `__global uchar* buffer, ulong byte_offset` for each parameter, then
/// an `int` for each counter.
std::string opencl_source(std::span<const Kernel> kernels);

}  // namespace ingot
