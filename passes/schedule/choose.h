// Picks a generator and its configuration for a problem.
#pragma once

#include "passes/schedule/writer/generator.h"
#include "passes/schedule/writer/winograd_use.h"

namespace ingot {

/// At least one, with the cheapest by the cost model first.
Candidates rank_candidates(const Problem& problem, WinogradUse winograd);
/// All that a problem's candidates depend on but the target, and nothing of where it is in a model.
std::string fingerprint(const Problem& problem);

Candidate generic_candidate(const Problem& problem);
/// Writes the halo of the problem's destination, and nothing else.
Candidate halo_candidate();

}  // namespace ingot
