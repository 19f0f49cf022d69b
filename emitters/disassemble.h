// Turns machine code back into assembly, for people to read.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ingot {

/// A line for each instruction, which begins with its address. `features` is a list such as
/// "+m,+f". Bytes that are no instruction, such as constants, may show as one or as `.byte`.
std::string disassemble(std::string_view code, uint64_t address, const char* triple,
                        const char* features);

}  // namespace ingot
