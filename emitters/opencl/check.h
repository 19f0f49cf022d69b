// Finds faults in OpenCL source at build time, not on the device. It reads no files.
#pragma once

#include <string>

namespace ingot {

/// Throws `Bug` with Clang's messages unless the source is valid OpenCL C 1.2.
void check_opencl(const std::string& source);

}  // namespace ingot
