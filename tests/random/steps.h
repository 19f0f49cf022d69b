// The steps that a random graph is made of. Each extends a value by one operator or one familiar
// pattern, and gives an absent value if the operand does not suit it. All are well conditioned and
// keep values near 1, so that one tolerance holds for every seed.
#pragma once

#include <span>
#include <string_view>

#include "aot/import/ops/window.h"
#include "tests/random/sketch.h"

namespace ingot::testing {

/// No value grows beyond this many elements, which keeps the evaluator quick.
constexpr int64_t element_limit = 40'000;

struct Step {
  std::string_view name;
  int weight;  // how often it is drawn
  /// `other` is an earlier value of the same shape as `x`, or `x` itself.
  Tracked (*apply)(Sketch& sketch, const Tracked& x, const Tracked& other);
};

/// Convolutions, matrix products, attention, pools, reductions and norms.
std::span<const Step> heavy_steps();
/// Element-wise functions, views, indexing, sorting, loops and state.
std::span<const Step> light_steps();
/// Layers of narrow integers, and products with narrow weights.
std::span<const Step> narrow_steps();
/// Sizes that the data decides, products of lengths, and the operators of voices and detectors.
std::span<const Step> size_steps();
/// [depth, columns] floats that are made from 1 to 16 bits each. `dice` chooses the format.
ops::Value narrow_matrix(Sketch& sketch, Dice& dice, int64_t depth, int64_t columns);

/// Draws one from the families, by weight.
const Step& random_step(Dice& dice, std::initializer_list<std::span<const Step>> families);

/// [N, C, spatial...] with a known number of channels, few enough for a quick reference.
bool is_image(ops::Value x);
/// Every window holds at least one element of `x`, even at its least length.
ops::Window random_window(Dice& dice, ops::Value x);

struct Filters {
  int64_t groups;
  Dims shape;
  int64_t fan_in;
};
Filters random_filters(Dice& dice, ops::Value x, const ops::Window& window);

inline int random_axis(Sketch& sketch, ops::Value x) {
  return static_cast<int>(sketch.dice.between(0, x.rank() - 1));
}

/// The largest extent that may take the place of that of `axis`.
inline int64_t room_along(ops::Value x, int64_t axis) {
  return element_limit * x.extent(axis).high() / element_count(x.shape());
}

}  // namespace ingot::testing
