// The index algebra, checked by enumeration against plain integers.
#include "ir/index.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <random>

#include "ir/access.h"
#include "ir/error.h"

namespace ingot {
namespace {

constexpr std::array<Variable, 3> variables{{{Variable::Kind::axis, 0, 0, 11},
                                             {Variable::Kind::axis, 1, 0, 3},
                                             {Variable::Kind::axis, 2, -3, 4}}};
using Point = std::array<int64_t, 3>;

std::vector<Point> all_points() {
  std::vector<Point> points;
  for (int64_t i = 0; i < int64_t{12} * 4 * 8; ++i)
    points.push_back({i % 12, i / 12 % 4, (i / 48) - 3});
  return points;
}

int64_t at(const Index& index, std::span<const int64_t> point) {
  return index.evaluate([&](const Variable& v) { return point[v.id]; });
}

/// An expression, and what it should be at each point.
struct Sample {
  Index index;
  std::vector<int64_t> values;
};

Sample random_sample(std::mt19937& random, int depth, const std::vector<Point>& points) {
  constexpr std::array<int64_t, 8> factors{2, 3, 4, 4, 6, 8, 12, 5};
  const int64_t k = factors[random() % factors.size()];
  Sample result;
  if (depth == 0) {
    const size_t which = random() % 4;
    result.index = which < 3 ? Index(variables[which]) : Index(k - 5);
    for (const Point& point : points) result.values.push_back(which < 3 ? point[which] : k - 5);
    return result;
  }
  const Sample a = random_sample(random, depth - 1, points);
  const Sample b = random_sample(random, static_cast<int>(random() % depth), points);
  const auto set = [&](const Index& index, int64_t (*operation)(int64_t, int64_t, int64_t)) {
    result.index = index;
    for (size_t i = 0; i < points.size(); ++i)
      result.values.push_back(operation(a.values[i], b.values[i], k));
  };
  const Index& x = a.index;
  const Index& y = b.index;
  switch (random() % 9) {
    case 0: set(x * k + y, [](int64_t p, int64_t q, int64_t c) { return (p * c) + q; }); break;
    case 1: set(y - x, [](int64_t p, int64_t q, int64_t) { return q - p; }); break;
    case 2: set(x + y * k, [](int64_t p, int64_t q, int64_t c) { return p + (q * c); }); break;
    case 3: set(min(x, y), [](int64_t p, int64_t q, int64_t) { return std::min(p, q); }); break;
    case 4: set(max(x, y), [](int64_t p, int64_t q, int64_t) { return std::max(p, q); }); break;
    case 5: set(x / k, [](int64_t p, int64_t, int64_t c) { return floor_div(p, c); }); break;
    case 6:
      set(x % k, [](int64_t p, int64_t, int64_t c) { return p - (floor_div(p, c) * c); });
      break;
    case 7: set(x / k * k + x % k + y, [](int64_t p, int64_t q, int64_t) { return p + q; }); break;
    default:
      set(x / k % 3 * k + x % k,
          [](int64_t p, int64_t, int64_t c) { return p - (floor_div(p, 3 * c) * 3 * c); });
  }
  return result;
}

TEST_CASE("products and quotients of random expressions keep their values and bounds") {
  const std::vector<Point> points = all_points();
  std::mt19937 random(7);
  for (int round = 0; round < 300; ++round) {
    const Sample a = random_sample(random, round % 3, points);
    const Sample b = random_sample(random, round % 2, points);
    const Sample c = random_sample(random, 1, points);
    const Index sum = a.index * b.index + c.index;
    const Index quotient = sum / b.index;
    const Index remainder = sum * c.index % b.index;
    for (size_t i = 0; i < points.size(); ++i) {
      const int64_t divisor = b.values[i];
      const int64_t whole = (a.values[i] * divisor) + c.values[i];
      REQUIRE(at(sum, points[i]) == whole);
      for (const Index& index : {sum, quotient, remainder}) {
        const int64_t value = at(index, points[i]);
        REQUIRE((index.low() <= value && value <= index.high()));
        REQUIRE(value % std::max<int64_t>(index.divisor(), 1) == 0);
      }
      if (divisor < 1) continue;
      const int64_t other = whole * c.values[i];
      REQUIRE(at(quotient, points[i]) == floor_div(whole, divisor));
      REQUIRE(at(remainder, points[i]) == other - (floor_div(other, divisor) * divisor));
    }
  }
}

TEST_CASE("equal polynomials are equal, and a reshape of variable extents undoes itself") {
  const Index n(Variable{Variable::Kind::symbol, 0, 1, 8});
  const Index w(Variable{Variable::Kind::symbol, 1, 2, 9});
  CHECK((n + 1) * (2 * n - 1) == 2 * n * n + n - 1);
  CHECK(((n - 1) * (w - 1)).low() == 0);
  CHECK(((n - 1) * (w - 1)).high() == 56);
  const Shape image{3, n + 1, 4 * w};
  const Indices point = axes(image);
  CHECK(Access{unflatten(flatten(point, image), image)}.within(image).coordinates == point);
  const Index position = axis(0, 12 * (n + 1) * w);
  CHECK(flatten(unflatten(position, image), image) == position);
}

TEST_CASE("random expressions keep their values, bounds and divisors") {
  const std::vector<Point> points = all_points();
  std::mt19937 random(1);
  for (int trial = 0; trial < 3000; ++trial) {
    const Sample sample = random_sample(random, 1 + (trial % 5), points);
    const Index& index = sample.index;
    const Index halved =
        index.substitute(variables[0], Index(variables[0]) / 2 + Index(variables[1]));
    const int64_t divisor = index.divisor();
    int wrong = 0;
    for (size_t i = 0; i < points.size(); ++i) {
      const int64_t value = sample.values[i];
      const auto [x, y, z] = points[i];
      if (at(index, points[i]) != value || value < index.low() || value > index.high() ||
          (divisor == 0 ? value : value % divisor) != 0 ||
          at(halved, points[i]) != at(index, Point{(x / 2) + y, y, z})) {
        ++wrong;
      }
    }
    INFO(to_string(index));
    REQUIRE(wrong == 0);
  }
}

TEST_CASE("reshapes cancel, and vectors stay contiguous through them") {
  const Index position = axis(0, 360);
  for (const Dims& dims : {Dims{3, 4, 5, 6}, Dims{1, 360}, Dims{2, 1, 2, 2, 45}}) {
    CHECK(flatten(unflatten(position, dims), dims) == position);
  }
  const Index vector = axis(0, 48);
  const Index lane = axis(1, 8);
  CHECK((vector * 8 + lane) / 32 == vector / 4);
  CHECK((vector * 8 + lane) % 32 == vector % 4 * 8 + lane);
  CHECK(min(lane, 7) == lane);
  CHECK(position / 6 / 5 == position / 30);
}

TEST_CASE("lengths stay simple when they are cut again and again, or cut and joined") {
  const Index length(Variable{Variable::Kind::symbol, 0, 1, 100});
  CHECK(max(max(length - 2, 0) - 3, 0) == max(length - 5, 0));
  CHECK(min(min(length, 50) + 1, 20) == min(length + 1, 20));
  CHECK(min(length, 5) + max(length - 5, 0) == length);
  CHECK(min(length, 5) + max(length - 6, 0) != length - 1);
}

TEST_CASE("a transposed reshape inverts exactly") {
  const Dims from{4, 6, 5};
  const Dims to{2, 15, 4};
  const Indices i = axes(to_shape(from));
  const Indices forth = unflatten(flatten(Indices{i[1], i[2], i[0]}, Dims{6, 5, 4}), to);
  const std::optional<Indices> back = invert(forth, to_shape(from), to_shape(to));
  REQUIRE(back);
  for (int64_t position = 0; position < 120; ++position) {
    const Point start{position / 30, position / 5 % 6, position % 5};
    const Point there{at(forth[0], start), at(forth[1], start), at(forth[2], start)};
    CHECK(Point{at((*back)[0], there), at((*back)[1], there), at((*back)[2], there)} == start);
  }
}

TEST_CASE("what repeats or skips elements does not invert") {
  const Index i = axis(0, 4);
  const Index j = axis(1, 4);
  CHECK_FALSE(invert({i, i}, {4, 4}, {4, 4}));
  CHECK_FALSE(invert({i, j / 2 * 2}, {4, 4}, {4, 4}));
  CHECK_FALSE(invert({i, j}, {4, 4}, {4, 5}));
  const Index length(Variable{Variable::Kind::symbol, 0, 1, 4});
  CHECK_FALSE(invert({i, j}, {length, 4}, {4, 4}));
  CHECK(invert({j, i}, {length, 4}, {4, length}) == Indices{j, i});
}

TEST_CASE("arithmetic never wraps around, and the extremes still compare") {
  const Index i = axis(0, 4);
  CHECK_THROWS_AS(i * (int64_t{1} << 40) * (int64_t{1} << 40), Error);
  CHECK_THROWS_AS(i + INT64_MAX + 1, Error);
  CHECK(min(Index(INT64_MAX), -2) == -2);
  CHECK(max(i, INT64_MIN) == i);
}

}  // namespace
}  // namespace ingot
