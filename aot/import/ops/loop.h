// Builds a Loop node from values: the body is written with the same builders as any other graph.
#pragma once

#include <map>
#include <memory>

#include "aot/import/ops/fold.h"

namespace ingot::ops {

class LoopBuilder {
 public:
  /// `depth` counts the loops around `outer`. If `conditional`, the first carried value is a
  /// boolean scalar, and trips run only while it is true.
  LoopBuilder(Graph& outer, const Index& trips, int depth, bool conditional = false);

  Graph& body() { return *body_; }
  /// The trip number.
  Index trip() const { return counter(depth_, trips_); }

  /// A value of the outer graph, for use in the body. A constant stays a constant there.
  Value capture(Value outer);
  /// All so far, by the outer node.
  const std::map<NodeId, Value>& captured() const { return captured_; }
  /// A value that each trip replaces. Returns it as a trip finds it.
  Value carry(Value initial);
  /// Sets what the next trip finds for a value that `carry` returned.
  void update(Value carried, Value next);
  /// Stacks a value of each trip along a new first axis, at `position`. Returns a handle for
  /// `result`.
  Value collect(Value each, const Index& position);

  /// Adds the loop to the outer graph.
  void finish();
  /// After `finish`: the last value of what `carry` or `collect` returned.
  Value result(Value carried) const;

 private:
  struct Passed {
    Value outer;
    Value inner;
    Value next;
  };

  Value add_input(Value outer);
  size_t position_of(Value carried) const;

  Graph& outer_;
  Folder folder_;
  std::shared_ptr<Graph> body_;
  Index trips_;
  int depth_;
  bool conditional_;
  std::vector<Passed> carried_;
  std::vector<Passed> invariant_;
  std::map<NodeId, Value> captured_;
  NodeIds results_;
};

}  // namespace ingot::ops
