// Chooses the ranges of a tensor's channels, so that the layers that read it lose least.
#pragma once

#include "aot/tools/calibrate/distribution.h"
#include "passes/quantize/activations.h"

namespace ingot {

/// The samples in two halves, which may be empty.
using Halves = std::array<Distribution, 2>;

/// Tries ways of making ranges from the channels' extremes: how far to equalize them, and how much
/// to clip or to add. Each way takes its extremes from one half of the samples, and is judged on
/// the other, by the noise that rounding and clipping, of the weights too, add to the results.
/// The distributions are in multiples of `unit`.
InputRanges choose_ranges(const Halves& halves, float unit,
                          const std::vector<LayerWeights>& readers);

}  // namespace ingot
