// Says what a bundle holds, from the bundle alone.
#pragma once

#include <string>

#include "aot/bundle/bundle_file.h"

namespace ingot {

std::string inspect_as_json(const BundleFile& file);
std::string inspect_as_text(const BundleFile& file);

/// Writes each variant's code into a folder, as TARGET.ptx, TARGET.cl or TARGET.bin. A CPU image
/// comes with TARGET.map, which lists where its kernels begin.
void extract_code(const BundleFile& file, const std::string& folder);

}  // namespace ingot
