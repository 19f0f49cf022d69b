// Sequences and optionals, which exist only while compiling: their lengths must be known then.
#include <array>

#include "aot/import/onnx/operators.h"
#include "aot/import/ops/movement.h"
#include "aot/import/source/model_limits.h"

namespace ingot::onnx {
namespace {

using namespace ops;

/// The position that an input gives, which may be at most `last`, and is that by default.
int64_t position_in(Call& call, const Values& sequence, int input, int64_t last) {
  const int64_t given = call.has(input) ? call.known_integer(input) : last;
  const int64_t position = given < 0 ? given + std::ssize(sequence) : given;
  if (position < 0 || position > last)
    fail("position {} is outside a sequence of {}", given, sequence.size());
  return position;
}

Results element_at(Call& call) {
  const Values sequence = call.sequence(0);
  return sequence[position_in(call, sequence, 1, std::ssize(sequence) - 1)];
}

Results insert(Call& call) {
  Values sequence = call.sequence(0);
  sequence.insert(sequence.begin() + position_in(call, sequence, 2, std::ssize(sequence)),
                  call.input(1));
  return {Item::sequence_of(sequence)};
}

Results erase(Call& call) {
  Values sequence = call.sequence(0);
  sequence.erase(sequence.begin() + position_in(call, sequence, 1, std::ssize(sequence) - 1));
  return {Item::sequence_of(sequence)};
}

Results split_to_sequence(Call& call) {
  const Value x = call.input(0);
  const int64_t along = call.integer("axis", 0);
  if (call.has(1) && call.input(1).rank() > 0)
    return {Item::sequence_of(split(x, along, call.known_shape(1)))};
  const int64_t chunk = call.has(1) ? call.known_integer(1) : 1;
  const int64_t size = x.size(along);
  if (chunk <= 0 || size / chunk > limits::parts)
    fail("an axis of {} cannot be split into parts of {}", size, chunk);
  const bool keeps_axis = call.has(1) || call.flag("keepdims", true);
  Values parts;
  for (int64_t start = 0; start < size; start += chunk) {
    parts.push_back(keeps_axis ? slice(x, along, start, std::min(chunk, size - start))
                               : pick(x, along, start));
  }
  return {Item::sequence_of(parts)};
}

Results join(Call& call) {
  return (call.flag("new_axis") ? stack : concat)(call.sequence(0), call.integer("axis"));
}

Results element_of_optional(Call& call) {
  if (!call.has(0)) fail("the optional is empty");
  return {call.item(0)};
}

constexpr std::string_view known_position = "The position must be known when compiling";

constexpr auto table = std::to_array<Operator>({
    {"ConcatFromSequence", join, "axis new_axis"},
    {"Optional", [](Call& call) -> Results { return {call.item(0)}; }, "type"},
    {"OptionalGetElement", element_of_optional},
    {"OptionalHasElement",
     [](Call& call) -> Results { return full(call.graph(), DType::boolean, call.has(0) ? 1 : 0); }},
    {"SequenceAt", element_at, "", known_position},
    {"SequenceConstruct",
     [](Call& call) -> Results { return {Item::sequence_of(call.inputs_from(0))}; }},
    {"SequenceEmpty", [](Call&) -> Results { return {Item::sequence_of({})}; }, "dtype"},
    {"SequenceErase", erase, "", known_position},
    {"SequenceInsert", insert, "", known_position},
    {"SequenceLength",
     [](Call& call) -> Results {
       return iota(call.graph(), DType::i64, {}, std::ssize(call.sequence(0)));
     }},
    {"SplitToSequence", split_to_sequence, "axis keepdims"},
});

}  // namespace

Operators sequence_operators() { return table; }

}  // namespace ingot::onnx
