#include "aot/import/ops/random.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numbers>

#include "aot/import/ops/indexing.h"
#include "aot/import/ops/movement.h"
#include "aot/import/ops/reduction.h"

namespace ingot::ops {
namespace {

using Bits = RandomSource::Bits;

/// Four u32: the seed and then the count of calls, each with its low word first.
constexpr std::string_view state_name = "ingot.random";

Value add_state_input(Graph& graph) {
  return {graph, graph.input(std::string(state_name), DType::u32, {4})};
}

/// Salmon et al., "Parallel random numbers: as easy as 1, 2, 3". It needs no wide product.
Bits threefry(Value key, Value first, Value second) {
  constexpr std::array rotations{13, 15, 26, 6, 17, 29, 16, 24};
  constexpr uint32_t parity = 0x1bd11bda;
  constexpr int rounds = 20;
  const auto exclusive_or = [](Operand a, Operand b) { return apply(Op::bit_xor, {a, b}); };
  const Shape shape = broadcast_shapes(first.shape(), second.shape());
  Values keys{broadcast(pick(key, 0, 0), shape), broadcast(pick(key, 0, 1), shape)};
  keys.push_back(exclusive_or(exclusive_or(keys[0], keys[1]), parity));
  first = first + keys[0];
  second = second + keys[1];
  for (int round = 0; round < rounds; ++round) {
    const int rotation = rotations[round % rotations.size()];
    first = first + second;
    second = exclusive_or((second << rotation) | (second >> (32 - rotation)), first);
    if (round % 4 != 3) continue;
    const int injection = (round / 4) + 1;
    first = first + keys[injection % 3];
    second = second + (keys[(injection + 1) % 3] + injection);
  }
  return {first, second};
}

/// A new key for each counter. Both words are one tensor, so that one kernel computes them.
Value derived_key(Value key, Value first, Value second) {
  const Bits bits = threefry(key, broadcast(first, {2}), second);
  return select(equal(arange(key.graph(), DType::i32, 2), 0), bits.first, bits.second);
}

/// At the lengths of the call, so that the numbers do not depend on the bounds of those.
Value row_major_positions(Graph& graph, const Shape& shape) {
  return iota(graph, DType::u32, shape, flatten(axes(shape), shape));
}

/// The top 24 bits as an f32 in [0, 1), exactly.
Value fraction(Value word) { return convert(bitcast(word >> 8, DType::i32), DType::f32) * 0x1p-24; }

void require_float(DType dtype) {
  if (!is_float(dtype) || is_storage_only(dtype))
    fail("random numbers cannot be {}", to_string(dtype));
}

}  // namespace

Value RandomSource::key() {
  if (key_) return key_;
  if (outer_) {
    const Value outer = loop_->capture(outer_->key());
    return key_ = derived_key(outer, iota(graph_, DType::u32, {}, loop_->trip()),
                              full(graph_, DType::u32, outer_->draws_++));
  }
  if (std::ranges::count(graph_.inputs, state_name, &Port::name) > 0)
    fail("the name '{}' is reserved", state_name);
  const Value state = add_state_input(graph_);
  return key_ = derived_key(state, pick(state, 0, 2), pick(state, 0, 3));
}

Bits RandomSource::draw(const Shape& shape, uint32_t seed) {
  if (element_count(shape) > int64_t{1} << 32) fail("one draw has at most 2^32 elements");
  // An odd multiplier keeps neighbouring seeds from meeting the numbers of neighbouring draws.
  const uint32_t stream = draws_++ + (seed * 0x9e3779b9U);
  return threefry(key(), row_major_positions(graph_, shape), full(graph_, DType::u32, stream));
}

Value uniform(const Bits& bits, DType dtype, double low, double high) {
  require_float(dtype);
  Value unit = convert(fraction(bits.first), widened(dtype));
  if (dtype == DType::f64) unit = unit + convert(bits.second >> 3, dtype) * 0x1p-53;
  const Value x = convert(unit * (high - low) + low, dtype);
  return select(equal(x, high), low, x);
}

/// The Box-Muller transform. All 32 bits go into the radius, which then reaches 6.7.
Value normal(const Bits& bits, DType dtype, double mean, double deviation) {
  require_float(dtype);
  const Value tail = (convert(bits.first, DType::f32) + 0.5) * 0x1p-32;
  const Value radius = sqrt(maximum(-2 * log(tail), 0));
  const Value x = radius * cos(fraction(bits.second) * (2 * std::numbers::pi));
  return convert(convert(x, widened(dtype)) * deviation + mean, dtype);
}

/// A binary search of the cumulative weights. It never ends at a class that adds nothing to them.
Value categorical(const Bits& bits, Value logits) {
  require_float(logits.dtype());
  require_rank(logits, 2, "the logits");
  if (logits.extent(1) == 0) fail("there must be a class");
  const Value wide = widen(logits);
  const Value cumulative =
      cumulate(Op::add, exp(wide - reduce(Op::max, wide, {1}, true)), 1, false, false);
  const auto at = [&](Value classes) {
    return gather(cumulative, {classes}, classes.shape(),
                  {axis(0, classes.extent(0)), loaded(0, logits.extent(1))});
  };
  const Value last = iota(logits.graph(), DType::i32, bits.first.shape(), logits.extent(1) - 1);
  const Value goal = convert(fraction(bits.first), wide.dtype()) * at(last);
  Value found = full(logits.graph(), DType::i32, 0, goal.shape());
  for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(logits.extent(1).high() - 1));
       step > 0; step /= 2) {
    const Value further = found + static_cast<double>(step);
    found = select(less_equal(at(minimum(further - 1, last)), goal), further, found);
  }
  return minimum(found, last);
}

void add_random_state(Model& model) {
  const auto port_in = [](const Graph& graph) {
    return static_cast<int>(std::ranges::find(graph.inputs, state_name, &Port::name) -
                            graph.inputs.begin());
  };
  const auto draws = [&](const Entry& entry) {
    return port_in(entry.graph) < std::ssize(entry.graph.inputs);
  };
  if (std::ranges::none_of(model.entries, draws)) return;
  for (Entry& entry : model.entries) {
    Graph& graph = entry.graph;
    graph.source = state_name;
    const int port = port_in(graph);
    Value state;
    if (draws(entry)) {
      state = {graph, graph.inputs[port].node};
      if (state.dtype() != DType::u32 || state.shape() != Shape{4})
        fail("the name '{}' is reserved", state_name);
      const Value word = arange(graph, DType::i32, 4);
      const Value carries = equal(pick(state, 0, 2), UINT32_MAX);
      state = state + convert(equal(word, 2) | (equal(word, 3) & carries), DType::u32);
    } else {
      state = add_state_input(graph);
    }
    graph.states.insert(graph.states.begin(), {port, static_cast<int>(graph.outputs.size())});
    graph.output(std::string(state_name), state.id());
  }
}

}  // namespace ingot::ops
