// `inspect --html`: a bundle as one page that needs no other file and runs no script.
#pragma once

#include <string>
#include <vector>

#include "aot/bundle/bundle_file.h"
#include "aot/tools/report/disassembler.h"

namespace ingot {

/// `timings` are files from `ingot bench --json`. Throws `Error` for one that is not of this
/// bundle.
std::string inspect_as_html(const BundleFile& file, const std::vector<std::string>& timings,
                            Disassembler disassembler);

}  // namespace ingot
