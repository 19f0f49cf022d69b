// Short graphs on the data that shortcuts get wrong: masks, exact zeros, outliers, NaNs and
// infinities in part of a tensor, and large flat images.
#include <array>
#include <cmath>

#include "aot/import/ops/functions.h"
#include "aot/import/ops/linear.h"
#include "aot/import/ops/movement.h"
#include "aot/import/ops/reduction.h"
#include "tests/random/steps.h"

namespace ingot::testing {
namespace {

using namespace ops;
using Numbers = std::vector<double>;

/// Changes a box that takes in every channel, and about half of each later axis.
template <class Change>
void change_box(Dice& dice, const Dims& shape, Numbers& values, Change change) {
  const Dims strides = row_major_strides(shape);
  std::vector<bool> outside(values.size());
  for (size_t axis = shape.size() > 2 ? 2 : 0; axis < shape.size(); ++axis) {
    const int64_t first = dice.between(0, shape[axis] / 2);
    for (int64_t position = 0; position < std::ssize(values); ++position) {
      const int64_t offset = (position / strides[axis] % shape[axis]) - first;
      if (offset < 0 || offset > shape[axis] / 2) outside[position] = true;
    }
  }
  for (size_t position = 0; position < values.size(); ++position) {
    if (!outside[position]) values[position] = change(values[position]);
  }
}

void zeros(Dice& dice, const Dims& shape, Numbers& values) {
  change_box(dice, shape, values, [](double) { return 0.0; });
}

void mask(Dice& dice, const Dims& shape, Numbers& values) {
  for (double& value : values) value = value > -1 ? 1 : 0;
  zeros(dice, shape, values);
}

void quiet_part(Dice& dice, const Dims& shape, Numbers& values) {
  change_box(dice, shape, values, [](double value) { return value / 256; });
}

/// One to three elements become `special`, with either sign.
Sketch::Pattern a_few(double special) {
  return [special](Dice& dice, const Dims& /*shape*/, Numbers& values) {
    for (int64_t count = dice.between(1, 3); count > 0; --count) {
      const double value = dice.one_in(2) ? special : -special;
      values[dice.next() % values.size()] = value;
    }
  };
}

void flat(Dice& dice, const Dims& /*shape*/, Numbers& values) {
  const double level = static_cast<double>(dice.between(30, 190)) / 101;
  const double ripple = dice.among({0.0, 1e-3});
  for (double& value : values) value = level + (ripple * value);
}

/// With channels enough for every algorithm of convolution.
Shape image_or_sequence(Dice& dice) {
  const int64_t channels = dice.among({3, 16, 24, 32, 48});
  if (dice.one_in(4)) return {1, channels, dice.between(60, 300)};
  return {1, channels, dice.between(12, 28), dice.between(12, 28)};
}

Value convolve_same(Value x, Value weights) {
  const Dims filter = bounds(weights.shape());
  Window window(Dims(filter.begin() + 2, filter.end()));
  window.pad_same(x.shape());
  return convolve(x, weights, window, 1);
}

/// One or two of the usual steps, in which each result must depend on its own window alone.
void usual_steps(Sketch& sketch, const Sketch::Pattern& pattern) {
  Dice& dice = sketch.dice;
  const Shape shape =
      dice.one_in(5) ? Shape{dice.between(2, 70), dice.between(2, 300)} : image_or_sequence(dice);
  Tracked x{sketch.input(shape, pattern), true};
  for (int64_t left = dice.between(1, 2); left > 0;) {
    const Tracked result = random_step(dice, {heavy_steps()}).apply(sketch, x, x);
    if (!result.value || element_count(result.value.shape()) > 2 * element_limit) continue;
    x = result;
    --left;
  }
  sketch.output(x);
}

/// No term is negative, so a sum is zero only if all its terms are, and its readers may ask.
void sums_of_magnitudes(Sketch& sketch, const Sketch::Pattern& pattern) {
  Dice& dice = sketch.dice;
  const Value x = abs(sketch.input(image_or_sequence(dice), pattern));
  Dims filter{dice.among({1, 16, 32}), x.size(1)};
  filter.resize(x.rank(), dice.among({3, 3, 5}));
  const Value sums =
      convolve_same(x, dice.one_in(2) ? full(sketch.graph(), DType::f32, 1, to_shape(filter))
                                      : abs(sketch.weights(filter, 16)));
  switch (dice.between(0, 3)) {
    case 0: return sketch.output({equal(sums, 0), true});
    case 1: return sketch.output({sqrt(sums)});
    case 2: return sketch.output({log(sums)});
    default: return sketch.output({1 / sums});
  }
}

/// Each addition rounds the same way, so a sum that is kept in one float drifts.
void long_sums(Sketch& sketch, const Sketch::Pattern& pattern) {
  Dice& dice = sketch.dice;
  const int64_t side = dice.between(380, 520);
  const int64_t kind = dice.between(0, 6);
  const Value x = sketch.input({1, kind < 2 ? 1 : dice.between(1, 3), side, side}, pattern);
  const Value rows = reshape(x, {x.size(1), side * side});
  if (kind < 2) {
    const Value features = convolve_same(x, sketch.weights({dice.between(2, 5), 1, 1, 1}));
    return sketch.output({standardize(features, {2, 3}, 1e-2).value});
  }
  switch (kind) {
    case 2: return sketch.output({mean(x, {2, 3}, false)});
    case 3: return sketch.output({mean(sketch.input({side * side, 3}, pattern), {0}, false)});
    case 4: return sketch.output({matmul_transposed(rows, rows)});
    case 5: return sketch.output({log_sum_exp(rows, {1}, false)});
    default: return sketch.output({cumulate(Op::add, rows, 1, false, false)});
  }
}

}  // namespace

Case ill_conditioned_case(const Recipe& recipe) {
  struct Kind {
    std::string_view name;
    void (*build)(Sketch&, const Sketch::Pattern&);
    Sketch::Pattern pattern;
  };
  const double outlier = recipe.half ? 0x1p10 : 0x1p20;  // f16 must hold its sums
  const std::array<Kind, 10> kinds{{{"zeros", usual_steps, zeros},
                                    {"outliers", usual_steps, a_few(outlier)},
                                    {"NaNs", usual_steps, a_few(NAN)},
                                    {"a mask's sums", sums_of_magnitudes, mask},
                                    {"infinities", usual_steps, a_few(INFINITY)},
                                    {"a quiet part", usual_steps, quiet_part},
                                    {"a mask", usual_steps, mask},
                                    {"sums of zeros", sums_of_magnitudes, zeros},
                                    {"sums with outliers", sums_of_magnitudes, a_few(outlier)},
                                    {"a flat image", long_sums, flat}}};
  const Kind& kind = kinds[recipe.seed % kinds.size()];
  const Precision usual = recipe.half ? Precision::f16 : Precision::exact;
  Sketch sketch(Dice(recipe.seed).next(), DType::f32, recipe.bf16 ? Precision::bf16 : usual);
  kind.build(sketch, kind.pattern);
  Case result = sketch.finish(fmt::format("seed {}, {}", recipe.seed, kind.name),
                              std::vector<Dims>(kind.build == long_sums ? 1 : 2));
  result.ill_conditioned = true;
  result.rounding.independent = false;
  return result;
}

}  // namespace ingot::testing
