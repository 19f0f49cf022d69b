#include "aot/import/ops/recurrence.h"

#include "aot/import/ops/loop.h"
#include "aot/import/ops/movement.h"

namespace ingot::ops {

Value Step::now(Value sequence, int axis) const { return pick(use(sequence), axis, time); }

Values run_steps(Graph& graph, int depth, const Index& steps, bool reverse, Values states,
                 const std::function<Values(const Step&, const Values&)>& next) {
  // A streaming model makes one step a call, and fuses better without the loop.
  if (steps == 1) {
    Values results = next({graph, [](Value outer) { return outer; }, 0}, states);
    for (size_t i = states.size(); i < results.size(); ++i) results[i] = unsqueeze(results[i], {0});
    return results;
  }
  LoopBuilder loop(graph, steps, depth);
  const Step step{loop.body(), [&](Value outer) { return loop.capture(outer); },
                  reverse ? steps - 1 - loop.trip() : loop.trip()};
  for (Value& state : states) state = loop.carry(state);
  Values results = next(step, states);
  for (size_t i = 0; i < results.size(); ++i) {
    if (i < states.size()) loop.update(states[i], results[i]);
    results[i] = i < states.size() ? states[i] : loop.collect(results[i], step.time);
  }
  loop.finish();
  for (Value& result : results) result = loop.result(result);
  return results;
}

}  // namespace ingot::ops
