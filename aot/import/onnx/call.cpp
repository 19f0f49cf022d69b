#include "aot/import/onnx/call.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "aot/import/ops/checks.h"
#include "aot/import/ops/conform.h"
#include "aot/import/ops/movement.h"
#include "aot/import/source/advice.h"
#include "aot/import/source/model_limits.h"
#include "aot/import/source/patterns.h"

namespace ingot::onnx {
namespace {

/// Most integer attributes are sizes and counts, which operators add and multiply unchecked.
const Dims& within_limits(const AttributeProto& attribute, std::string_view name) {
  constexpr int64_t largest = INT32_MAX;
  constexpr auto unlimited = std::to_array<std::string_view>(
      {"value_int", "value_ints", "pool_int64s", "ignore_index", "start", "end", "max_gram_length",
       "left_window_size", "right_window_size", "local_window_size"});
  for (const int64_t value : attribute.integers) {
    if ((value < -largest || value > largest) && std::ranges::count(unlimited, name) == 0)
      fail("attribute '{}' is {}, beyond the limit of {}", name, value, largest);
  }
  return attribute.integers;
}

}  // namespace

bool Call::is_state(int input, int output) const {
  const auto pairs_them = [&](const StatePair& pattern) {
    return paired_output(pattern, node_.inputs[input]) == node_.outputs[output];
  };
  return scope_.is_outermost() && has(input) && wants(output) &&
         graph()[this->input(input).id()].is<node::Input>() &&
         std::ranges::any_of(scope_.translation().options.states, pairs_them);
}

Items Call::items_from(int first) const {
  return {inputs_.begin() + std::min(first, input_count()), inputs_.end()};
}

Value Call::input(int number) const {
  if (!has(number)) fail("input {} is missing", number);
  return inputs_[number].as_tensor();
}

Values Call::inputs_from(int first) const {
  Values values{input(first)};
  for (int i = first + 1; i < input_count(); ++i) values.push_back(input(i));
  return values;
}

Values Call::sequence(int number) const {
  if (item(number).packed) fail("the length of the sequence must be known when compiling");
  if (!has(number) || !inputs_[number].sequence) fail("input {} must be a sequence", number);
  return *inputs_[number].sequence;
}

std::optional<Tensor> Call::try_known(Value value) const {
  return scope_.region().folder.tensor(value.id());
}

std::optional<Indices> Call::try_known_indices(Value value) const {
  return scope_.region().folder.indices(value.id());
}

Value Call::folded(Value value) const {
  if (!value || graph()[value.id()].is<node::Constant>()) return value;
  const std::optional<Tensor> known = try_known(value);
  return known ? ops::constant(graph(), *known) : value;
}

void Call::need_value(Value value, std::string_view what) const {
  const std::string need = fmt::format("{} must be known when compiling", what);
  if (scope_.region().loop) fail("{}, but changes as the loop runs", need);
  const std::vector<int> ports = scope_.region().folder.inputs_behind(value.id());
  if (scope_.region().folder.is_constant(value.id()))
    fail("{}, but takes too long to compute", need);
  if (ports.empty())
    fail("{}, but depends on a variable length\n  give that one size with --dim", need);
  std::vector<std::string> names;
  for (const int port : ports) names.push_back(graph().inputs[port].name);
  const std::vector<int> settings = scope_.region().folder.settings_behind(value.id());
  throw NeedsValues(fmt::format("{}, but depends on input '{}'{}", need, fmt::join(names, "', '"),
                                advise_binding(graph(), settings)),
                    settings);
}

std::string advise_binding(const Graph& graph, const std::vector<int>& ports) {
  std::string flags;
  for (const int port : ports)
    flags += " --bind " + quoted_for_shell(graph.inputs[port].name + "=VALUE");
  return ports.empty() ? "" : "\n  if that never changes, make it a constant with" + flags;
}

Tensor Call::known(int input) const {
  const Value value = this->input(input);
  if (element_count(value.shape()) > limits::parts) {
    fail("'{}' has shape {}, where a short list belongs", node_.inputs[input],
         to_string(value.shape()));
  }
  if (is_storage_only(value.dtype()))
    fail("'{}' cannot be {}", node_.inputs[input], to_string(value.dtype()));
  const std::optional<Tensor> known = try_known(value);
  if (!known) need_value(value, "'" + node_.inputs[input] + "'");
  return *known;
}

Scalar Call::known_scalar(int input) const {
  const Tensor tensor = known(input);
  if (tensor.size() != 1)
    fail("'{}' must be one number, not {}", node_.inputs[input], tensor.size());
  return tensor.at(0);
}

Indices Call::known_indices(int input) const {
  const std::optional<Indices> elements = try_known_indices(this->input(input));
  return elements ? *elements : to_shape(known_integers(input));
}

Index Call::known_index(int input) const {
  const Indices elements = known_indices(input);
  if (elements.size() != 1)
    fail("'{}' must be one number, not {}", node_.inputs[input], elements.size());
  return elements[0];
}

Indices Call::lengths(int input) const {
  const Value list = this->input(input);
  if (scope_.region().folder.is_constant(list.id()) || try_known_indices(list))
    return known_indices(input);
  return sizes().lengths(list);
}

Index Call::length(int input) const {
  const Indices elements = lengths(input);
  if (elements.size() != 1)
    fail("'{}' must be one number, not {}", node_.inputs[input], elements.size());
  return elements[0];
}

Shape Call::shape(int input) {
  const Shape asked = lengths(input);
  Shape result;
  for (const Index& extent : asked) {
    if (extent.high() < 0 || extent.high() > limits::elements) {
      fail("{} has a size that is negative, or above the limit of {}", to_string(asked),
           limits::elements);
    }
    result.push_back(not_negative(extent));
  }
  return result;
}

Shape Call::part_lengths(int input, const Index& whole) {
  const Value given = this->input(input);
  if (scope_.region().folder.is_constant(given.id()) || try_known_indices(given))
    return shape(input);
  const int64_t count = ops::fixed(ops::product(given.shape()));
  if (count > limits::rank * limits::rank) need_value(given, "'" + node_.inputs[input] + "'");
  Shape result;
  for (int64_t i = 0; i < count; ++i) {
    const Value part = ops::pick(ops::reshape(given, {count}), 0, i);
    const std::optional<Indices> known = try_known_indices(part);
    result.push_back(
        known ? not_negative(known->at(0))
              : min(sizes().count(ops::checked_lengths(part, whole), whole.high()), whole));
  }
  return result;
}

Index Call::not_negative(const Index& extent) {
  if (extent.low() < 0) demands_.push_back(extent);
  return max(extent, 0);
}

Value Call::under_demands(Value result) const {
  for (const Index& extent : demands_)
    result = ops::require_not_negative(result, extent, "a size is negative");
  return result;
}

std::optional<Dims> Call::list(std::string_view attribute, int input) const {
  if (has(input)) return known_integers(input);
  return has(attribute) ? std::optional(integers(attribute)) : std::nullopt;
}

const AttributeProto& Call::attribute(std::string_view name) const {
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) fail("attribute '{}' is missing", name);
  return *found->second;
}

int64_t Call::integer(std::string_view name) const {
  const Dims& values = within_limits(attribute(name), name);
  if (values.size() != 1) fail("attribute '{}' must be an integer", name);
  return values[0];
}

double Call::real(std::string_view name, double otherwise) const {
  if (!has(name)) return otherwise;
  const AttributeProto& found = attribute(name);
  if (found.integers.size() == 1) return static_cast<double>(found.integers[0]);
  if (found.reals.size() != 1) fail("attribute '{}' must be a number", name);
  return found.reals[0];
}

std::string Call::text(std::string_view name, std::string_view otherwise) const {
  if (!has(name)) return std::string(otherwise);
  const std::vector<std::string>& values = attribute(name).strings;
  if (values.size() != 1) fail("attribute '{}' must be a string", name);
  return values[0];
}

Dims Call::integers(std::string_view name, const Dims& otherwise) const {
  if (!has(name)) return otherwise;
  const AttributeProto& found = attribute(name);
  if (!found.reals.empty() || !found.strings.empty())
    fail("attribute '{}' must hold integers", name);
  return found.integers.empty() ? otherwise : within_limits(found, name);
}

DType Call::dtype(std::string_view name, DType otherwise) const {
  const int64_t element_type = integer(name, 0);
  return element_type == 0 ? otherwise : to_dtype(element_type);
}

Tensor Call::tensor(std::string_view name) const {
  const AttributeProto& found = attribute(name);
  if (!found.tensor) fail("attribute '{}' must be a tensor", name);
  return scope_.translation().tensors.read(*found.tensor);
}

const GraphProto& Call::subgraph(std::string_view name) const {
  const AttributeProto& found = attribute(name);
  if (!found.graph) fail("attribute '{}' must be a graph", name);
  return *found.graph;
}

}  // namespace ingot::onnx
