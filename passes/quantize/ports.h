// Lets a quantized model take and give its integers, in place of the floats that they stand for.
#pragma once

#include <map>
#include <string>

#include "passes/graph/ranges.h"

namespace ingot {

/// value = scale × (stored - zero point)
struct PortEncoding {
  DType dtype = DType::i8;
  float scale = 1;
  int zero_point = 0;
  bool operator==(const PortEncoding&) const = default;

  /// What a caller does to its floats, and to the integers that it gets.
  Tensor quantize(const Tensor& floats) const;
  Tensor dequantize(const Tensor& integers) const;
};

struct IntegerPorts {
  Graph graph;
  /// By name, each f32 input and output other than a state. Those that stay so have no encoding.
  std::map<std::string, std::optional<PortEncoding>> encodings;
};

/// An input that is quantized at once, with one scale, takes those integers, and an output that was
/// just dequantized gives them. Any other becomes i8 if it has a range, beyond which it saturates.
IntegerPorts use_integer_ports(const Graph& graph, const std::map<std::string, Range>& ranges);

/// Whether a node only rearranges one of the caller's inputs.
bool is_callers_input(const Graph& graph, NodeId id);

}  // namespace ingot
