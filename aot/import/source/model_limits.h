// What Ingot refuses to import. Each limit is far above real models, and keeps a damaged or hostile
// file from exhausting the stack, the memory or the user's patience.
#pragma once

#include <cstdint>

namespace ingot::limits {

constexpr int rank = 16;
constexpr int nesting = 32;                     // subgraphs and function calls within each other
constexpr int nodes = 1'000'000;                // with functions inlined and loops unrolled
constexpr int64_t elements = int64_t{1} << 36;  // in one tensor
constexpr int64_t parts =
    1 << 16;  // of a sequence or a split; trips of a loop that must be unrolled

}  // namespace ingot::limits
