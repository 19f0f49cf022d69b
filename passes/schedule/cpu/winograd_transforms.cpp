// The Toom-Cook construction. Points come in the order 0, p, -p, q, -q, ..., infinity, and each
// pair shares its work as an even and an odd part.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "passes/schedule/cpu/winograd.h"
#include "passes/schedule/writer/reduction.h"

namespace ingot::cpu {
namespace {

constexpr std::array pair_roots{1.0, 2.0, 0.5};
constexpr int no_pair = -1;

int pairs_in(const MinimalFilter& filter) { return (filter.points / 2) - 1; }
bool is_infinity(const MinimalFilter& filter, int point) { return point == filter.points - 1; }
int pair_of(int point) { return ((point + 1) / 2) - 1; }
double root_of(int point) {
  return point == 0 ? 0 : pair_roots.at(pair_of(point)) * (point % 2 == 1 ? 1 : -1);
}

/// The product of y - p² over all pairs but one, lowest coefficient first.
std::vector<double> vanishing(const MinimalFilter& filter, int omitted) {
  std::vector<double> product{1};
  for (int pair = 0; pair < pairs_in(filter); ++pair) {
    if (pair == omitted) continue;
    const double square = pair_roots.at(pair) * pair_roots.at(pair);
    product.insert(product.begin(), 0);
    for (size_t i = 0; i + 1 < product.size(); ++i) product[i] -= square * product[i + 1];
  }
  return product;
}

/// The polynomial that is 1 at one of the first `count` points and 0 at the others, likewise.
std::vector<double> lagrange_basis(int point, int count) {
  std::vector<double> product{1};
  double at_point = 1;
  for (int other = 0; other < count; ++other) {
    if (other == point) continue;
    product.insert(product.begin(), 0);
    for (size_t i = 0; i + 1 < product.size(); ++i) product[i] -= root_of(other) * product[i + 1];
    at_point *= root_of(point) - root_of(other);
  }
  for (double& coefficient : product) coefficient /= at_point;
  return product;
}

/// x + factor × y
Value plus(KernelWriter& w, Value x, double factor, Value y) {
  if (std::abs(factor) == 1) return w.apply(factor > 0 ? Op::add : Op::subtract, {x, y});
  return multiply_add(w, w.b.like(y, factor), y, x);
}

/// Every second value from `first` on, weighted by coefficients of which the last is 1.
Value combine(KernelWriter& w, const Values& line, size_t first,
              const std::vector<double>& coefficients) {
  size_t i = coefficients.size() - 1;
  Value sum = line[first + (2 * i)];
  while (i-- > 0) sum = plus(w, sum, coefficients[i], line[first + (2 * i)]);
  return sum;
}

double tap_factor(const MinimalFilter& filter, int point, int tap) {
  if (is_infinity(filter, point)) return tap == filter.taps - 1 ? 1 : 0;
  return std::pow(root_of(point), tap);
}

double absolute_sum(const std::vector<double>& coefficients) {
  double sum = 0;
  for (const double coefficient : coefficients) sum += std::abs(coefficient);
  return sum;
}

template <typename Element>
Tensor transform_as(const Tensor& weights, const std::vector<MinimalFilter>& filters) {
  Dims sides;
  Dims lengths;
  for (const MinimalFilter& filter : filters) {
    sides.push_back(filter.points);
    lengths.push_back(filter.taps);
  }
  const int64_t points = element_count(sides);
  const int64_t taps = element_count(lengths);
  const int64_t panels = weights.shape[filters.size()];
  const int64_t each = weights.size() / (taps * panels);
  const auto factor = [&](int64_t point, int64_t tap) {
    double product = 1;
    for (size_t i = filters.size(); i-- > 0; point /= sides[i], tap /= lengths[i]) {
      const auto own = static_cast<int>(point % sides[i]);
      product *= tap_factor(filters[i], own, static_cast<int>(tap % lengths[i])) *
                 (is_float(weights.dtype) ? filters[i].scale(own) : 1);
    }
    return product;
  };

  TensorBuffer result(weights.dtype, {panels, points, each});
  auto next = result.as<Element>().begin();
  std::vector<double> sums(each);
  for (int64_t panel = 0; panel < panels; ++panel) {
    for (int64_t point = 0; point < points; ++point) {
      std::ranges::fill(sums, 0);
      for (int64_t tap = 0; tap < taps; ++tap) {
        const double scale = factor(point, tap);
        const Element* from =
            reinterpret_cast<const Element*>(weights.data) + (((tap * panels) + panel) * each);
        for (int64_t i = 0; scale != 0 && i < each; ++i) sums[i] += scale * from[i];
      }
      for (const double sum : sums) *next++ = static_cast<Element>(sum);
    }
  }
  return result.tensor();
}

}  // namespace

Values MinimalFilter::transform_inputs(KernelWriter& writer, const Values& inputs) const {
  Values line{combine(writer, inputs, 0, vanishing(*this, no_pair))};
  for (int pair = 0; pair < pairs_in(*this); ++pair) {
    const Value even = combine(writer, inputs, 2, vanishing(*this, pair));
    const Value odd = combine(writer, inputs, 1, vanishing(*this, pair));
    line.push_back(plus(writer, even, pair_roots.at(pair), odd));
    line.push_back(plus(writer, even, -pair_roots.at(pair), odd));
  }
  line.push_back(combine(writer, inputs, 1, vanishing(*this, no_pair)));
  return line;
}

Values MinimalFilter::transform_products(KernelWriter& writer, const Values& products) const {
  Values line;
  for (int power = 0; power < results(); ++power) {
    const auto part = [&](size_t pair) {
      const double sign = power % 2 == 0 ? 1 : -1;
      return plus(writer, products[(2 * pair) + 1], sign, products[(2 * pair) + 2]);
    };
    Value sum = part(0);
    for (int pair = 1; pair < pairs_in(*this); ++pair)
      sum = plus(writer, sum, std::pow(pair_roots.at(pair), power), part(pair));
    if (power == 0) sum = plus(writer, sum, 1, products.front());
    if (power == results() - 1) sum = plus(writer, sum, 1, products.back());
    line.push_back(sum);
  }
  return line;
}

Value MinimalFilter::weight(KernelWriter& writer, int point,
                            const std::function<Value(int)>& tap) const {
  if (point == 0) return tap(0);
  Value sum = tap(taps - 1);
  if (is_infinity(*this, point)) return sum;
  for (int i = taps - 1; i-- > 0;) sum = plus(writer, tap(i), root_of(point), sum);
  return sum;
}

// Lagrange interpolation through the fewest points. The first and the last tap are stored as such.
Value MinimalFilter::recover_tap(KernelWriter& writer, int tap,
                                 const std::function<Value(int)>& weight) const {
  if (tap == taps - 1) return weight(points - 1);
  const int used = taps | 1;
  Value sum;
  for (int point = 0; point < used; ++point) {
    const double factor = lagrange_basis(point, used)[tap] / scale(point);
    if (factor == 0) continue;
    const Value term = weight(point);
    sum = sum ? plus(writer, sum, factor, term)
              : writer.apply(Op::multiply, {term, writer.b.like(term, factor)});
  }
  return sum;
}

double MinimalFilter::scale(int point) const {
  if (is_infinity(*this, point)) return 1;
  double product = 1;
  for (int other = 0; !is_infinity(*this, other); ++other) {
    if (other != point) product *= root_of(point) - root_of(other);
  }
  return 1 / product;
}

int64_t MinimalFilter::denominator() const {
  int64_t common = 1;
  for (int point = 0; point < points; ++point)
    common = std::lcm(common, std::llround(1 / scale(point)));
  return common;
}

int64_t MinimalFilter::input_growth() const {
  double most = absolute_sum(vanishing(*this, no_pair));
  for (int pair = 0; pair < pairs_in(*this); ++pair)
    most = std::max(most, absolute_sum(vanishing(*this, pair)) * (1 + pair_roots.at(pair)));
  return std::llround(most);
}

int64_t MinimalFilter::weight_growth() const {
  double sum = 0;
  for (int tap = 0; tap < taps; ++tap) sum += std::pow(pair_roots.at(pairs_in(*this) - 1), tap);
  return std::llround(sum);
}

Tensor transform_weights(const Tensor& weights, const std::vector<MinimalFilter>& filters) {
  return weights.dtype == DType::f32 ? transform_as<float>(weights, filters)
                                     : transform_as<int16_t>(weights, filters);
}

}  // namespace ingot::cpu
