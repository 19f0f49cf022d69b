// What a float convolution's weights say about Winograd's method. Its run-time test takes a window
// to be as large as its largest input, which holds only if every column weighs every input.
#pragma once

#include <vector>

#include "passes/graph/contraction.h"

namespace ingot::cpu {

struct WeightSurvey {
  /// The mean magnitude of each input channel's weights, as f32 over the contraction's reduced
  /// axes. It is the same for all taps.
  Tensor channel_scales;
  /// All are finite, and few are zero or negligible, apart from whole columns and channels.
  bool is_dense = false;
};

/// `taps` are among the reduced axes, and the others number the channels.
WeightSurvey survey_weights(const Graph& graph, const Contraction& contraction,
                            const std::vector<int>& taps);

}  // namespace ingot::cpu
