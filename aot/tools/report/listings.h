// The code of each of a variant's kernels, as text.
#pragma once

#include <string>
#include <vector>

#include "aot/bundle/bundle_file.h"
#include "aot/tools/report/disassembler.h"

namespace ingot {

/// PTX and OpenCL C have the line numbers of the file that `--extract` writes, and CPU code has its
/// offsets in the image. What a GPU's kernels share stands before the first.
std::vector<std::string> kernel_listings(const BundleFile& file,
                                         const ingot_format_variant& variant,
                                         Disassembler disassembler);

}  // namespace ingot
