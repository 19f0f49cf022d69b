// The compiler lends LLVM's disassembler to the report. `ingot-run` has none, and passes null.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ingot {

using Disassembler = std::string (*)(std::string_view code, uint64_t address, const char* triple,
                                     const char* features);

}  // namespace ingot
