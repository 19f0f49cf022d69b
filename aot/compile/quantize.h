// Applies --precision int8, its exceptions, --weights, --calibration and --integer-io to an
// imported model.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "aot/compile/compile.h"
#include "passes/quantize/ports.h"

namespace ingot {

struct QuantizeOptions {
  /// Patterns of source nodes, as a shell has them. The last that matches counts.
  std::vector<std::pair<std::string, Precision>> exceptions;
  std::optional<int> weight_bits;
  std::string calibration;  // a table's path
  bool integer_io = false;
};

struct Quantized {
  bool has_changed = false;                   // the model now computes something a little different
  std::string notes;                          // lines that say what stays in float, and why
  std::map<std::string, PortEncoding> ports;  // that --integer-io has made integers, by name
};

/// Adds `Quantize` and `Dequantize` nodes to the model, and the precision of single nodes to
/// `compiling`. `hash` is that of the model's files, which a table must have too.
Quantized quantize(Model& model, uint64_t hash, const QuantizeOptions& options,
                   CompileOptions& compiling);

}  // namespace ingot
