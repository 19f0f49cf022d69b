// What the ways of translating a Loop share.
#pragma once

#include "aot/import/onnx/subgraph.h"

namespace ingot::onnx {

/// The trip count and the condition of a Loop, either of which may be absent.
struct LoopLimits {
  explicit LoopLimits(Call& call);

  /// Whether the first trip is made, if there are any to make.
  bool always_starts(Call& call) const;
  /// Whether the condition that a trip gives is true whenever another trip is to follow.
  bool always_goes_on(Body& body, Value next_condition) const;

  Value count;
  std::optional<Index> trips;  // the count, where it is an index
  Value condition;
  bool heeds_condition;
};

/// A loop that may end before its count. If `may_be_ragged`, its carried values may change their
/// shapes or be sequences, and it may stack a result from each trip.
Items conditional_loop(Call& call, const LoopLimits& limits, bool may_be_ragged);

}  // namespace ingot::onnx
