// Turns steps over abstract buffers into a plan: places the buffers, then derives what must wait
// for what. In that order, since reusing memory makes dependencies of its own.
#pragma once

#include <optional>
#include <vector>

#include "passes/memory/buffer.h"
#include "passes/plan/options.h"

namespace ingot {

/// A step whose regions, dependencies and flag are still to be filled in.
struct DraftStep {
  Step step;
  std::vector<int> buffers;  // a launch's arguments, or a repeat's flag
  bool fills = false;        // see `Task::fills`
};

/// Constants that the steps use are added to `variant`, which must hold their kernels. Buffers in
/// the state space that have a negative offset are placed at `state_bytes`, which grows.
/// Where memory is saved, a result may overlap an operand that dies with it, and `io_in_arena`
/// makes room for the caller's tensors.
Plan finish_plan(std::vector<DraftStep> steps, std::vector<Buffer> buffers, Variant& variant,
                 const PlanRules& rules, int64_t& state_bytes, bool io_in_arena);

}  // namespace ingot
