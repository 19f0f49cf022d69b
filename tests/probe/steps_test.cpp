#include "aot/tools/probe/steps.h"

#include <doctest/doctest.h>

#include <cmath>
#include <random>

namespace ingot::probe {
namespace {

using Times = std::vector<double>;
using Edges = std::vector<size_t>;

Times levels(std::initializer_list<std::pair<size_t, double>> runs) {
  Times times;
  for (const auto& [count, time] : runs) times.insert(times.end(), count, time);
  return times;
}

Times sloped(Times times, double each) {
  for (size_t i = 0; i < times.size(); ++i) times[i] *= std::pow(each, static_cast<double>(i));
  return times;
}

/// Adds up to `share` of each time.
Times noisy(Times times, double share, unsigned seed) {
  std::mt19937 random(seed);
  for (double& time : times) time *= 1 + (share * static_cast<double>(random() % 1000) / 1000);
  return times;
}

Edges edges(const Times& times, double least_ratio = 1.5) {
  Edges result;
  for (const Step& step : find_steps(times, least_ratio)) result.push_back(step.edge);
  return result;
}

const Times three_levels = levels({{12, 1}, {12, 3}, {12, 12}});

TEST_CASE("a step is at the last sample of its lower level") {
  CHECK(edges(three_levels) == Edges{11, 23});
  CHECK(edges(levels({{3, 1}, {3, 2}})) == Edges{2});
  const Step second = find_steps(three_levels, 1.5).at(1);
  CHECK(second.low == 3);
  CHECK(second.high == 12);
}

TEST_CASE("noise and a gentle slope do not move a step") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    CHECK(edges(noisy(three_levels, 0.15, seed)) == Edges{11, 23});
    CHECK(edges(noisy(sloped(three_levels, 1.02), 0.05, seed)) == Edges{11, 23});
  }
}

TEST_CASE("steps that are close together are both found") {
  CHECK(edges(levels({{8, 1}, {3, 4}, {8, 7}})) == Edges{7, 10});
}

TEST_CASE("a rise over several samples is one step, near its foot") {
  CHECK(edges({1, 1, 1, 1, 1.2, 2.5, 3.4, 3.8, 4, 4, 4, 4}) == Edges{4});
  // A cache that drops lines at random still hits in proportion to its share of the chain.
  Times times(8, 1);
  for (int i = 1; i < 16; ++i) times.push_back(3 - (2 / std::exp2(i / 4.0)));
  CHECK(edges(times) == Edges{7});
}

TEST_CASE("a rise that never levels off is a step if it leaves a plateau steeply") {
  CHECK(edges({1, 1, 1, 1, 1, 3, 5, 8, 12}) == Edges{4});
}

TEST_CASE("a lone slow or fast sample is neither a step nor hides one") {
  for (const double factor : {0.1, 10.0}) {
    for (size_t at = 0; at < three_levels.size(); ++at) {
      CAPTURE(factor);
      CAPTURE(at);
      Times level(three_levels.size(), 1);
      level[at] *= factor;
      CHECK(edges(level).empty());
      if ((at + 2) % 12 < 4) continue;  // beside an edge, it may well be the edge
      Times stepped = three_levels;
      stepped[at] *= factor;
      CHECK(edges(stepped) == Edges{11, 23});
    }
  }
}

TEST_CASE("slopes and noise have no step") {
  for (const double each : {0.9, 1.0, 1.02, 1.05, 1.08, 1.2, 2.0}) {
    for (const double share : {0.0, 0.1, 0.3}) {
      for (unsigned seed = 0; seed < 100; ++seed) {
        CAPTURE(each);
        CAPTURE(share);
        CAPTURE(seed);
        CHECK(edges(noisy(sloped(Times(30, 1), each), share, seed)).empty());
      }
    }
  }
}

TEST_CASE("what is too small, too slow, too late or too brief is no step") {
  CHECK(edges(levels({{8, 1}, {8, 1.3}})).empty());
  CHECK(edges(levels({{8, 1}, {8, 1.3}}), 1.2) == Edges{7});
  Times ramp = levels({{8, 1}});
  for (const double time : sloped(Times(20, 1), 1.06)) ramp.push_back(time);
  ramp.resize(36, ramp.back());
  CHECK(edges(ramp).empty());
  CHECK(edges(levels({{8, 1}, {2, 5}})).empty());
  CHECK(edges(levels({{8, 1}, {4, 5}, {8, 1}})).empty());
  CHECK(edges(levels({{8, 5}, {8, 1}})).empty());
  CHECK(edges({1, 5}).empty());
  CHECK(edges({}).empty());
}

TEST_CASE("a step that is no higher than the noise is not clear") {
  CHECK(edges({1, 1.6, 1, 1, 1.7, 1, 1, 1, 2, 2, 3.4, 2, 2, 3.2, 2, 2, 2}).empty());
}

}  // namespace
}  // namespace ingot::probe
