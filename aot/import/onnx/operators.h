// The table of supported operators. Each file beside this one builds a family, and lists it.
#pragma once

#include <span>
#include <string_view>

#include "aot/import/onnx/call.h"

namespace ingot::onnx {

/// The newest version of the default domain whose changes the builders follow.
constexpr int64_t newest_opset = 29;

/// A node's outputs, in order.
struct Results {
  Results(Value only) : items{only} {}
  Results(std::initializer_list<Item> all) : items(all) {}
  Results(Items all) : items(std::move(all)) {}
  Results(const Values& all) : items(all.begin(), all.end()) {}
  Items items;
};

struct Operator {
  std::string_view name;  // as `qualified_name` gives it
  Results (*build)(Call&);
  /// Those that the builder follows, or that cannot change a result, separated by spaces. A node
  /// with any other is refused, since it may mean something else.
  std::string_view attributes;
  std::string_view restriction;  // for the manual
};
using Operators = std::span<const Operator>;

Operators elementwise_operators();
Operators movement_operators();
Operators indexing_operators();
Operators reduction_operators();
Operators layer_operators();
Operators quantization_operators();
Operators resampling_operators();
Operators control_operators();
Operators loop_operators();
Operators selection_operators();
Operators sequence_operators();
Operators recurrent_operators();
Operators attention_operators();
Operators signal_operators();
Operators fused_operators();
Operators random_operators();
Operators classical_operators();
Operators tree_operators();

const Operator* find_operator(const NodeProto& node);

/// Throws one `Error` that lists every node whose operator or attribute is not supported.
void check_supported(const ModelProto& model);

}  // namespace ingot::onnx
