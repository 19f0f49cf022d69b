// The limit on composing accesses. Each composition may multiply the size of an expression, or its
// coefficients, so whoever follows a chain of views stops where these say, and reads a tensor.
#pragma once

#include <optional>

#include "ir/access.h"

namespace ingot {

/// Each symbol that the data decides is an argument of the kernels that use it.
inline constexpr size_t few_symbols = 8;

/// Whether a length that the data decides is better given a symbol of its own.
bool is_unwieldy_length(const Index& length);
/// Whether a run-time length has too many atoms to compute with. Storing a tensor does not help it.
bool is_intractable_length(const Index& length);

/// Whether `whole`, made from the other two, has more atoms, more such symbols or larger values
/// than both of them, and than is reasonable.
bool outgrows(const Access& whole, const Access& outer, const Access& inner);

/// `access.at(coordinates)`, unless that outgrows them.
std::optional<Access> bounded_at(const Access& access, const Indices& coordinates);

}  // namespace ingot
