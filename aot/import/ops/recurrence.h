// The loop over time steps that recurrent layers share.
#pragma once

#include <functional>

#include "aot/import/ops/value.h"

namespace ingot::ops {

/// One time step of a recurrence.
struct Step {
  Graph& graph;                     // where it is built
  std::function<Value(Value)> use;  // brings in a value from before the recurrence
  Index time;

  /// This step's part of a sequence from before the recurrence.
  Value now(Value sequence, int axis) const;
};

/// Runs a recurrence over `steps` time steps, within `depth` loops. `next` gives the states after a
/// step, and then any values to keep of it. The result has the last states, and then those values
/// stacked along a new first axis.
Values run_steps(Graph& graph, int depth, const Index& steps, bool reverse, Values states,
                 const std::function<Values(const Step&, const Values&)>& next);

}  // namespace ingot::ops
