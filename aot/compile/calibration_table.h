// What `ingot calibrate` learns of a model, and the JSON file that holds it. It serves every target
// and every size of the inputs.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "passes/graph/ranges.h"
#include "passes/quantize/activations.h"

namespace ingot {

struct CalibrationTable {
  /// A tensor, and the layers that read it.
  struct Activation {
    std::vector<std::string> layers;
    InputRanges ranges;
    /// If it may be kept as these bytes alone, the node whose result it is.
    std::optional<std::string> result_of;
  };

  uint64_t model_hash = 0;
  int64_t samples = 0;
  /// How far int8 moved the outputs on some of the samples, as a fraction of their size.
  double error = 0;
  /// The layers that stay in float, and how far each alone would have moved them.
  std::map<std::string, double> float_layers;
  /// By source node, the largest magnitude that f16 would have to hold for its products.
  std::map<std::string, double> peaks;
  /// By name, the values that the f32 inputs and outputs had.
  std::map<std::string, Range> ports;
  std::vector<Activation> activations;

  std::string text() const;
};

CalibrationTable read_calibration_table(const std::string& path);

/// A node's name as a table spells it, which is valid UTF-8 whatever the model has.
std::string name_in_table(const std::string& name);

/// To the digits that a table keeps.
float rounded_for_table(double value);

}  // namespace ingot
