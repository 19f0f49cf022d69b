// What changed between two bundles: their interfaces, their counts, and launch by launch.
#pragma once

#include <string>

#include "aot/bundle/bundle_file.h"

namespace ingot {

/// Variants pair up by target; if just one is left over on each side, those two are compared.
std::string diff_as_json(const BundleFile& before, const BundleFile& after);
std::string diff_as_text(const BundleFile& before, const BundleFile& after);

}  // namespace ingot
