#include "tests/random/sketch.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace ingot::testing {
namespace {

constexpr double f32_tolerance = 1e-4;
constexpr double f16_tolerance = 1e-2;
constexpr double bf16_tolerance = 8e-2;

/// bf16 rounds by up to 2^-8 of each element, and int8 by about as much of a block's largest.
bool has_eight_bits(Precision precision) {
  return precision == Precision::bf16 || precision == Precision::int8;
}

}  // namespace

uint64_t Dice::next() {  // SplitMix64
  uint64_t z = state_ += 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

int64_t Dice::between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(next() % static_cast<uint64_t>(high - low + 1));
}

int64_t Dice::extent(int64_t limit) {
  static constexpr std::array extents{1,  2,  3,   4,   5,   6,   7,   8,   9,  11,
                                      13, 16, 17,  23,  24,  31,  32,  33,  48, 64,
                                      67, 96, 127, 128, 160, 257, 384, 1031};
  const auto fitting = std::ranges::upper_bound(extents, limit) - extents.begin();
  return extents[between(0, std::max<int64_t>(fitting, 1) - 1)];
}

Sketch::Sketch(uint64_t seed, DType dtype, Precision precision)
    : dice(seed), dtype_(dtype), precision_(precision) {}

Index Sketch::add_symbol(int64_t low, int64_t high) {
  const int number = static_cast<int>(model_.symbols.size());
  model_.symbols.push_back({fmt::format("length{}", number), low, high});
  return model_.symbol(number);
}

Tensor Sketch::draw(DType dtype, const Dims& shape, double low, double high,
                    const Pattern& pattern) {
  // Where f16 takes part the numbers are coarse enough for it, so that moving them is exact.
  const int64_t levels = !is_float(dtype) ? std::llround(high - low) : is_half() ? 256 : 1 << 22;
  const double step = levels == 0 ? 0 : (high - low) / static_cast<double>(levels);
  std::vector<double> values(element_count(shape));
  for (double& value : values) value = low + (step * static_cast<double>(dice.between(0, levels)));
  if (pattern) pattern(dice, shape, values);
  return Tensor::of(dtype, shape, values);
}

ops::Value Sketch::add_input(DType dtype, const Shape& shape, double low, double high,
                             Pattern pattern) {
  Shape whole = shape;
  for (const int64_t axis : ops::counted_axes(shape)) whole[axis] = shape[axis].high();
  const NodeId node = graph().input(fmt::format("x{}", sources_.size()), dtype, whole);
  sources_.push_back({node, low, high, std::move(pattern)});
  return ops::view({graph(), node}, shape, axes(shape));
}

ops::Value Sketch::input(const Shape& shape, Pattern pattern) {
  return add_input(dtype_, shape, -2, 2, std::move(pattern));
}

ops::Value Sketch::integer_input(DType dtype, const Shape& shape, int64_t low, int64_t high) {
  return add_input(dtype, shape, static_cast<double>(low), static_cast<double>(high));
}

ops::Value Sketch::weights(const Dims& shape, int64_t fan_in) {
  const double bound = std::exp2(-std::floor(std::log2(fan_in) / 2));
  return ops::constant(graph(), draw(dtype_, shape, -bound, bound));
}

ops::Value Sketch::integers(DType dtype, const Dims& shape, int64_t low, int64_t high) {
  return ops::constant(graph(),
                       draw(dtype, shape, static_cast<double>(low), static_cast<double>(high)));
}

void Sketch::output(const Tracked& result) {
  graph().output(fmt::format("y{}", graph().outputs.size()), result.value.id());
  const double half_tolerance = has_eight_bits(precision_) ? bf16_tolerance : f16_tolerance;
  tolerances_.push_back(result.exact ? 0 : is_half() ? half_tolerance : f32_tolerance);
}

ops::Value Sketch::state(const Shape& shape) {
  return {graph(), graph().input(fmt::format("state{}", graph().inputs.size()), dtype_, shape)};
}

void Sketch::keep(ops::Value state, ops::Value next) {
  State pair{.input = graph()[state.id()].as<node::Input>()->port,
             .output = static_cast<int>(graph().outputs.size())};
  if (dice.one_in(2)) pair.initial = draw(dtype_, bounds(state.shape()), -1, 1);
  graph().states.push_back(pair);
  output({next});
}

Rounding Sketch::rounding() const {
  if (has_eight_bits(precision_)) return {.unit = 0x1p-8};
  if (is_half()) return {.unit = 0x1p-11, .underflow = 0x1p-25};
  return {.unit = 0x1p-21};  // functions such as `erf` are a few units in the last place out
}

Case Sketch::finish(std::string name, const std::vector<std::vector<int64_t>>& symbols) {
  ops::pad_outputs(graph());
  ops::add_random_state(model_);
  tolerances_.resize(graph().outputs.size());
  Case result{.name = std::move(name),
              .precision = precision_,
              .tolerances = tolerances_,
              .rounding = rounding()};
  for (const std::vector<int64_t>& values : symbols) {
    Invocation call{.symbols = values};
    for (const Source& source : sources_) {
      const Node& node = graph()[source.node];
      Dims shape;
      for (const Index& extent : node.shape) {
        shape.push_back(extent.evaluate([&](const Variable& symbol) { return values[symbol.id]; }));
      }
      call.inputs.push_back(draw(node.dtype, shape, source.low, source.high, source.pattern));
    }
    result.calls.push_back(std::move(call));
  }
  result.model = model_;
  return result;
}

}  // namespace ingot::testing
