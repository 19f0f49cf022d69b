// From an imported model to kernels and plans. This is the only place that knows the order.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/program.h"

namespace ingot {

struct PassOptions {
  /// How far contractions may round their operands; by default, to the model's own dtypes.
  std::optional<Precision> precision;
  /// Whether 3 × 3 convolutions may use Winograd's method, which is faster but has larger weights.
  bool winograd = true;
  /// Whether a microcontroller's arena has room for the inputs and outputs, which it reuses.
  bool io_in_arena = false;
  /// How many devices share the work, and the axis along which each named input is dealt out.
  int devices = 1;
  std::map<std::string, int64_t> shard_axes;
  /// For tests: use only the plain generator, or each kernel's n-th best configuration, counted
  /// round and round.
  bool generic_only = false;
  int configuration_rank = 0;
  /// Is given the text of what each pass made.
  std::function<void(const std::string& name, const std::string& text)> dump;
};

/// A program with one variant a target, complete but for the variants' code and the provenance.
Program lower(Model model, const std::vector<Target>& targets, const PassOptions& options);

}  // namespace ingot
