// One ONNX node as its operator's builder sees it: inputs, attributes and the model's opset.
// Whatever is missing or malformed throws `Error`.
#pragma once

#include <initializer_list>
#include <string_view>

#include "aot/import/onnx/scope.h"

namespace ingot::onnx {

class Call {
 public:
  Call(Scope& scope, const NodeProto& node, int64_t opset, Items inputs, Attributes attributes)
      : scope_(scope),
        node_(node),
        opset_(opset),
        inputs_(std::move(inputs)),
        attributes_(std::move(attributes)) {}

  Scope& scope() const { return scope_; }
  Graph& graph() const { return scope_.region().graph; }
  ops::Sizes& sizes() const { return scope_.region().sizes; }
  int64_t opset() const { return opset_; }
  const std::string& op_type() const { return node_.op_type; }

  int input_count() const { return static_cast<int>(inputs_.size()); }
  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool wants(int output) const { return output < output_count() && !node_.outputs[output].empty(); }
  bool has(int input) const { return input < input_count() && inputs_[input].is_present(); }
  /// Whether --state pairs this input with this output.
  bool is_state(int input, int output) const;
  Item item(int input) const { return input < input_count() ? inputs_[input] : Item(); }
  Items items_from(int first) const;
  Value input(int number) const;
  Value optional_input(int number) const { return has(number) ? input(number) : Value(); }
  Values inputs_from(int first) const;
  Values sequence(int number) const;

  /// The value, if it does not depend on the model's inputs.
  std::optional<Tensor> try_known(Value value) const;
  std::optional<Indices> try_known_indices(Value value) const;
  /// The value as a Constant node if it is known, and otherwise as it is.
  Value folded(Value value) const;
  /// These must be known when compiling; indices may depend on variable lengths.
  Tensor known(int input) const;
  Dims known_integers(int input) const { return known(input).to_integers(); }
  int64_t known_integer(int input) const { return known_scalar(input).as_integer(); }
  double known_real(int input) const { return known_scalar(input).as_double(); }
  Indices known_indices(int input) const;
  Index known_index(int input) const;
  /// These may depend on the data too. A negative extent of the shape fails the call.
  Indices lengths(int input) const;
  Index length(int input) const;
  Shape shape(int input);
  /// The same for the numbers of positions in parts of `whole`, which need no limit.
  Shape part_lengths(int input, const Index& whole);
  /// `extent`, in calls where it is not negative. Other calls fail, if they need the results.
  Index not_negative(const Index& extent);
  Value under_demands(Value result) const;
  /// Throws `NeedsValues` for the inputs behind `value`, which is described as `what`.
  [[noreturn]] void need_value(Value value, std::string_view what) const;
  /// A list that was an attribute in early opsets, and is an input in later ones.
  std::optional<Dims> list(std::string_view attribute, int input) const;

  bool has(std::string_view attribute) const { return attributes_.contains(attribute); }
  const AttributeProto& attribute(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  int64_t integer(std::string_view name, int64_t otherwise) const {
    return has(name) ? integer(name) : otherwise;
  }
  bool flag(std::string_view name, bool otherwise = false) const {
    return has(name) ? integer(name) != 0 : otherwise;
  }
  double real(std::string_view name, double otherwise) const;
  std::string text(std::string_view name, std::string_view otherwise = "") const;
  Dims integers(std::string_view name, const Dims& otherwise = {}) const;
  DType dtype(std::string_view name, DType otherwise) const;
  Tensor tensor(std::string_view name) const;
  const GraphProto& subgraph(std::string_view name) const;

  /// What a string attribute selects. The first option is the default.
  template <class Meaning>
  Meaning choice(std::string_view name,
                 std::initializer_list<std::pair<std::string_view, Meaning>> options) const {
    const std::string chosen = text(name, options.begin()->first);
    for (const auto& [word, meaning] : options) {
      if (word == chosen) return meaning;
    }
    fail("{} '{}' is not supported", name, chosen);
  }

 private:
  Scalar known_scalar(int input) const;

  Scope& scope_;
  const NodeProto& node_;
  int64_t opset_;
  Items inputs_;
  Attributes attributes_;
  Indices demands_;  // that must not be negative
};

/// A line that says how to bind the inputs at `ports`; nothing if there are none.
std::string advise_binding(const Graph& graph, const std::vector<int>& ports);

}  // namespace ingot::onnx
