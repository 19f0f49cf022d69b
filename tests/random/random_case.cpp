#include <algorithm>
#include <numeric>

#include "tests/random/case.h"
#include "tests/random/steps.h"

namespace ingot::testing {
namespace {

using Pool = std::vector<Tracked>;

/// An image, a sequence, a matrix or anything, as [batch, channels, ...] where that applies.
Dims first_shape(Dice& dice) {
  const int64_t rank = dice.among({4, 4, 4, 4, 3, 3, 2, 2, 1, 5});
  Dims shape(rank, 1);
  if (rank > 2) shape[0] = dice.among({1, 1, 1, 2, 3});
  for (int64_t axis = rank > 2 ? 1 : 0; axis < rank; ++axis) {
    const int64_t usual = rank < 3 ? 1031 : rank == 3 || axis == 1 ? 128 : rank == 4 ? 33 : 7;
    shape[axis] = dice.extent(std::min(usual, element_limit / 2 / element_count(shape)));
  }
  return shape;
}

const Tracked& any_of(Dice& dice, const Pool& pool) { return pool[dice.next() % pool.size()]; }

/// Draws steps until one suits. Returns the operand that it extended.
ops::Value grow(Sketch& sketch, Pool& pool, const Recipe& recipe) {
  while (true) {
    const Step& step =
        recipe.narrow ? random_step(sketch.dice, {narrow_steps()})
        : recipe.sizes
            ? random_step(sketch.dice, {narrow_steps(), heavy_steps(), light_steps(), size_steps()})
            : random_step(sketch.dice, {narrow_steps(), heavy_steps(), light_steps()});
    const Tracked earlier = any_of(sketch.dice, pool);
    const Tracked x = sketch.dice.one_in(5) ? earlier : pool.back();
    Pool alike = pool;
    std::erase_if(alike, [&](const Tracked& y) { return y.value.shape() != x.value.shape(); });
    const Tracked other = any_of(sketch.dice, alike);
    sketch.graph().source = fmt::format("{}_{}", step.name, pool.size());
    try {
      const Tracked result = step.apply(sketch, x, other);
      if (!result.value || element_count(result.value.shape()) > 2 * element_limit) continue;
      pool.push_back(result);
      return x.value;
    } catch (const Error&) {
      // Some operators need a fixed size. Any other refusal is a fault.
      if (is_static(x.value.shape())) throw;
    }
  }
}

}  // namespace

const Step& random_step(Dice& dice, std::initializer_list<std::span<const Step>> families) {
  std::vector<const Step*> tickets;
  for (const std::span<const Step> steps : families) {
    for (const Step& step : steps) tickets.insert(tickets.end(), step.weight, &step);
  }
  return *tickets[dice.next() % tickets.size()];
}

Recipe random_recipe(uint64_t seed) {
  Recipe recipe{seed, std::vector<int>(Dice(~seed).between(2, 8))};
  std::iota(recipe.steps.begin(), recipe.steps.end(), 0);
  return recipe;
}

Case random_case(const Recipe& recipe) {
  if (recipe.block) return block_case(recipe);
  if (recipe.ill_conditioned) return ill_conditioned_case(recipe);
  Dice dice(recipe.seed);
  const int64_t numbers = dice.between(0, recipe.half ? 1 : 5);
  const Precision usual = numbers == 1 ? Precision::f16 : Precision::exact;
  Sketch sketch(dice.next(), numbers == 0 && !recipe.bf16 && !recipe.int8 ? DType::f16 : DType::f32,
                recipe.bf16   ? Precision::bf16
                : recipe.int8 ? Precision::int8
                              : usual);

  Shape shape = to_shape(first_shape(dice));
  std::vector<std::vector<int64_t>> symbols(3);
  for (int64_t count = recipe.sizes ? dice.between(0, 3) : dice.one_in(4) ? 1 : 0; count-- > 0;) {
    Index& extent = shape[dice.next() % shape.size()];
    const int64_t high = extent.high() + 1;
    const int64_t low = dice.one_in(2) ? 1 : dice.between(1, high - 1);
    if (!extent.is_constant()) continue;
    extent = sketch.add_symbol(low, high);
    symbols[0].push_back(high);
    symbols[1].push_back(low);
    symbols[2].push_back(dice.between(low, high));
  }

  Pool pool{{sketch.input(shape), true}};
  ops::Values extended;
  const uint64_t step_seeds = dice.next();
  for (const int step : recipe.steps) {
    sketch.dice = Dice(step_seeds + step);
    extended.push_back(grow(sketch, pool, recipe));
  }

  for (const Tracked& value : pool) {
    if (std::ranges::count(extended, value.value) == 0) sketch.output(value);
  }
  // Outputs that are also intermediate values, inputs, other outputs or constants.
  if (dice.one_in(3)) sketch.output(any_of(dice, pool));
  if (dice.one_in(12)) sketch.output({sketch.weights({3, 5}), true});
  return sketch.finish(fmt::format("seed {}", recipe.seed), symbols);
}

}  // namespace ingot::testing
