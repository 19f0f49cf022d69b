// The comparison itself: it must see each kind of fault, when the evaluator is made to commit it.
#include "tests/random/reference.h"

#include <doctest/doctest.h>

#include <cmath>

#include "aot/import/ops/linear.h"
#include "aot/import/ops/reduction.h"
#include "tests/random/sketch.h"

namespace ingot::testing {
namespace {

using Numbers = std::vector<double>;

Tensor first_output(const Graph& graph, const Invocation& call) {
  return evaluate(graph, call.inputs, {.symbols = call.symbols})[0];
}

/// Whether the first call's one output is still accepted after a change.
bool accepts(const Case& subject, const std::function<void(Numbers&)>& change) {
  const Tensor right = first_output(subject.model.entries[0].graph, subject.calls[0]);
  Numbers values = right.to_doubles();
  change(values);
  try {
    Reference(subject).compare(0, {Tensor::of(right.dtype, right.shape, values)});
  } catch (const Error&) {
    return false;
  }
  return true;
}

Case finish_ill_conditioned(Sketch& sketch) {
  Case subject = sketch.finish("", {{}});
  subject.ill_conditioned = true;
  subject.rounding.independent = false;
  return subject;
}

TEST_CASE("one query's last key of 300 is missed") {
  const auto attention = [](uint64_t seed, int64_t keys_seen) {
    Sketch sketch(seed, DType::f32, Precision::f16);
    const auto heads = [&](int64_t rows) { return tanh(sketch.input({2, rows, 64})); };
    const ops::Value query = heads(1);
    const ops::Value scores = matmul_transposed(query, heads(300)) / 8;
    const ops::Value seen = less(ops::arange(sketch.graph(), DType::i32, 300), keys_seen);
    sketch.output({matmul(softmax(select(seen, scores, -INFINITY), {-1}), heads(300))});
    return sketch.finish("", {{}});
  };
  for (uint64_t seed = 0; seed < 5; ++seed) {
    const Case faulty = attention(seed, 299);
    const Tensor wrong = first_output(faulty.model.entries[0].graph, faulty.calls[0]);
    CHECK_FALSE(accepts(attention(seed, 300), [&](Numbers& y) { y = wrong.to_doubles(); }));
  }
}

TEST_CASE("a sum that cancels may be as wrong as its terms' rounding, and no more") {
  Sketch sketch(0, DType::f32, Precision::f16);
  const auto alternating = [](Dice&, const Dims&, Numbers& x) { x = {1, -1, 1, -1}; };
  sketch.output({sum(tanh(sketch.input({4}, alternating)), {0}, true)});
  const Case subject = sketch.finish("", {{}});
  CHECK(accepts(subject, [](Numbers& y) { y[0] = 1e-3; }));
  CHECK_FALSE(accepts(subject, [](Numbers& y) { y[0] = 5e-3; }));
}

TEST_CASE("an outlier, a NaN or a zero counts only for the results that read it") {
  Sketch sketch(0, DType::f32, Precision::exact);
  const auto rows = [](Dice&, const Dims&, Numbers& x) { x = {1e6, 1, 1, 1, NAN, 1, 0, 0}; };
  sketch.output({sum(sketch.input({4, 2}, rows), {1}, false)});
  const Case subject = finish_ill_conditioned(sketch);
  CHECK(accepts(subject, [](Numbers& y) { y[0] += 1; }));
  CHECK_FALSE(accepts(subject, [](Numbers& y) { y[1] += 1e-3; }));
  CHECK_FALSE(accepts(subject, [](Numbers& y) { y[1] = NAN; }));
  CHECK_FALSE(accepts(subject, [](Numbers& y) { y[2] = 1; }));
  CHECK_FALSE(accepts(subject, [](Numbers& y) { y[3] = 1e-9; }));
}

TEST_CASE("a long sum may not drift") {
  constexpr int length = 1 << 16;
  Sketch sketch(0, DType::f32, Precision::exact);
  const auto level = [](Dice&, const Dims&, Numbers& x) { x.assign(length, 0.1); };
  sketch.output({sum(sketch.input({length}, level), {0}, true)});
  const Case subject = finish_ill_conditioned(sketch);
  const auto in_a_row = [](int count, float term) {
    float total = 0;
    for (int k = 0; k < count; ++k) total += term;
    return total;
  };
  CHECK(accepts(subject, [&](Numbers& y) { y[0] = in_a_row(256, in_a_row(256, 0.1F)); }));
  CHECK_FALSE(accepts(subject, [&](Numbers& y) { y[0] = in_a_row(length, 0.1F); }));
}

}  // namespace
}  // namespace ingot::testing
