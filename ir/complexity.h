// The limit on composing accesses. Each composition may multiply the size of an expression, or its
// coefficients, so whoever follows a chain of views stops where these say, and reads a tensor.
#pragma once

#include <optional>

#include "ir/access.h"

namespace ingot {

/// Whether a run-time length has too many atoms to compute with. Storing a tensor does not help it.
bool is_intractable_length(const Index& length);

/// Whether `whole`, made from the other two, has more atoms or larger values than both of them, and
/// than is reasonable.
bool outgrows(const Access& whole, const Access& outer, const Access& inner);

/// `access.at(coordinates)`, unless that outgrows them.
std::optional<Access> bounded_at(const Access& access, const Indices& coordinates);

}  // namespace ingot
