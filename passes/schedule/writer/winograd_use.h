// Which convolutions may use Winograd's method.
#pragma once

#include <cstdint>

namespace ingot {

enum class WinogradUse : uint8_t {
  never,
  where_exact,  // on integers
  where_safe,   // also on floats, if neither their weights nor their readers forbid it
  anywhere,
};

}  // namespace ingot
