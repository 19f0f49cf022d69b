// Says what a bundle holds, from the bundle alone.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "aot/bundle/bundle_file.h"

namespace ingot {

std::string inspect_as_json(const BundleFile& file);
std::string inspect_as_text(const BundleFile& file);

/// Writes each variant's code into a folder, as TARGET.ptx, TARGET.cl or TARGET.bin. A CPU image
/// comes with TARGET.map, which lists where its kernels begin.
void extract_code(const BundleFile& file, const std::string& folder);

/// Throws `Error`, listing each count of the JSON form that is above its budget.
void check_budgets(const BundleFile& file, const std::map<std::string, int64_t>& budgets);

}  // namespace ingot
