// Finds the requantizations in a contraction's group that have a cheaper form with the same bits.
#pragma once

#include <vector>

#include "passes/schedule/writer/problem.h"

namespace ingot::micro {

/// A bias, a requantization and a zero point, as
///
///     x = input + bias
///     result = (((x × multiplier + 2^30) >> 31) + addend - (x < 0 and `ties_away`)) >> shift
///
/// in which 2x fits in 32 bits, and so does the sum before the last shift.
struct Rescale {
  struct Channel {
    int64_t bias;
    int64_t multiplier;
    int64_t addend;
    int64_t shift;
  };

  NodeId input;
  NodeId result;
  Indices coordinates;            // of both, over the group's domain
  std::vector<Channel> channels;  // row-major over the channel axes
  /// Whether negative ties must go away from zero. They need not if a ReLU follows.
  bool ties_away;
};

/// Operands come first. Their constants vary only along `channel_axes` of the group's domain.
std::vector<Rescale> find_rescales(const Problem& problem, const std::vector<int>& channel_axes);

}  // namespace ingot::micro
