// Bounds on an index with products. The arithmetic itself is declared in index.h.
#pragma once

#include <utility>

#include "ir/index.h"

namespace ingot {

/// The least and the most value, with each factor counted from its own least value. Unlike the sum
/// of the terms' intervals, that is exact for a product of lengths such as (h - 1)(w - 1).
std::pair<__int128, __int128> shifted_bounds(int64_t constant, std::span<const Term> terms);

}  // namespace ingot
