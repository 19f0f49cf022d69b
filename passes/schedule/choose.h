// Picks a generator and its configuration for a problem.
#pragma once

#include <span>

#include "passes/schedule/generator.h"

namespace ingot {

/// The candidate that the cost model ranks first, or `rank` places later, counted round and round.
Candidate choose(const Problem& problem, int rank, bool winograd);

Candidate generic_candidate(const Problem& problem);
/// Writes the halo of the problem's destination, and nothing else.
Candidate halo_candidate();

/// A launch with its sources and its amount of work filled in.
Launch describe_work(const Problem& problem);
/// The same for problems in one kernel, each of whose results passes straight to the next.
Launch describe_work(std::span<const Problem> chain);

}  // namespace ingot
