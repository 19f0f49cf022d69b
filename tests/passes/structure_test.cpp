// What the passes make of typical graphs: how many kernels, how much memory, and what waits.
#include <doctest/doctest.h>

#include <algorithm>
#include <random>

#include "aot/import/ops/linear.h"
#include "aot/import/ops/movement.h"
#include "aot/import/ops/reduction.h"
#include "aot/import/ops/window.h"
#include "passes/graph/simplify.h"
#include "passes/memory/arena.h"
#include "passes/pipeline.h"

namespace ingot {
namespace {

struct Sketch {
  Graph graph;
  PassOptions options;

  ops::Value input(const Shape& shape) {
    return {graph, graph.input("x" + std::to_string(graph.size()), DType::f32, shape)};
  }

  ops::Value weights(const Dims& dims) {
    TensorBuffer buffer(DType::f32, dims);
    float next = 0;
    for (float& element : buffer.as<float>()) element = next++;
    return ops::constant(graph, buffer.tensor());
  }

  ops::Value convolve(ops::Value x, int64_t channels, int64_t size) {
    ops::Window window({size, size});
    window.pad_same(x.shape());
    const ops::Value sum = ops::convolve(x, weights({channels, x.size(1), size, size}), window, 1);
    return sum + weights({channels, 1, 1});
  }

  Variant lower(ops::Value result, const char* target = "cpu:x86-64-v3") {
    graph.output("y", result.id());
    return ingot::lower({{{"main", graph}}}, {find_target(target)}, options).variants.at(0);
  }
};

std::vector<Launch> launches(const Variant& variant, const char* kind = "") {
  std::vector<Launch> found;
  for (const Step& step : variant.plans.at(0).steps) {
    const auto* launch = std::get_if<Launch>(&step);
    if (launch && variant.kernels[launch->kernel].name.find(kind) != std::string::npos)
      found.push_back(*launch);
  }
  return found;
}

TEST_CASE("bias, residual and activation are part of their convolution") {
  for (const char* target : {"cpu:x86-64-v3", "ptx:sm_90", "opencl"}) {
    Sketch s;
    const ops::Value x = s.input({1, 32, 8, 8});
    const ops::Value inner = maximum(s.convolve(x, 16, 1), 0);
    const Variant variant = s.lower(maximum(s.convolve(inner, 32, 1) + x, 0), target);
    CHECK(launches(variant).size() == 2);
    if (!variant.target.is_gpu()) CHECK(variant.plans[0].arena_bytes == 16 * 8 * 8 * 4);
  }
}

TEST_CASE("softmax and layer norm are one kernel each, with nothing stored between") {
  Sketch s;
  const ops::Value x = s.input({64, 96});
  for (const ops::Value y : {softmax(x, {1}), standardize(x, {1}, 1e-5).value * s.weights({96})}) {
    s.graph.outputs.clear();
    const Variant variant = s.lower(y);
    CHECK(launches(variant).size() == 1);
    CHECK(variant.plans[0].arena_bytes == 0);
  }
}

TEST_CASE("an epilogue passes through reshapes and transposes") {
  Sketch s;
  const ops::Value product = matmul(s.input({10, 24}), s.weights({24, 64})) + s.weights({64});
  const ops::Value heads = transpose(reshape(product, {10, 4, 16}), {1, 0, 2});
  CHECK(launches(s.lower(tanh(heads * 0.3))).size() == 1);
}

TEST_CASE("producers write into a concatenation, side by side") {
  Sketch s;
  const ops::Value x = s.input({1, 16, 6, 6});
  const Variant variant = s.lower(ops::concat({s.convolve(x, 8, 1), s.convolve(x, 24, 1)}, 1));
  const std::vector<Launch> all = launches(variant);
  REQUIRE(all.size() == 2);
  CHECK(variant.plans[0].arena_bytes == 0);
  CHECK((all[1].after.empty() && !all[1].barrier));
}

TEST_CASE("concatenations that each extend the last copy nothing") {
  Sketch s;
  ops::Values features{s.convolve(s.input({1, 8, 6, 6}), 8, 1)};
  for (int layer = 0; layer < 5; ++layer)
    features.push_back(s.convolve(ops::concat(features, 1), 8, 1));
  CHECK(launches(s.lower(ops::concat(features, 1))).size() == 6);
}

TEST_CASE("Winograd's method serves wide 3 x 3 convolutions, unless it is turned off") {
  for (const bool allowed : {true, false}) {
    Sketch s;
    s.options.winograd = allowed ? WinogradUse::anywhere : WinogradUse::never;
    const Variant variant = s.lower(s.convolve(s.input({1, 64, 28, 28}), 64, 3));
    CHECK(launches(variant, "winograd").size() == (allowed ? 1 : 0));
  }
}

TEST_CASE("on a GPU, products of one row compute its norm, unless something else reads that") {
  const auto count = [](int64_t rows, int64_t columns, bool is_read_again) {
    Sketch s;
    s.options.times_launches = true;
    const ops::Value x = ops::rms_normalize(s.input({rows, 256}), {1}, 1e-5) * s.weights({256});
    if (is_read_again) s.graph.output("norm", x.id());
    s.graph.output("other", matmul(x, s.weights({256, 32})).id());
    return launches(s.lower(matmul(x, s.weights({256, columns})), "ptx:sm_80")).size();
  };
  CHECK(count(1, 64, false) == 2);
  CHECK(count(1, 64, true) == 3);
  CHECK(count(2, 64, false) == 3);
  CHECK(count(1, 20000, false) == 3);
}

TEST_CASE("on CUDA, products of the same rows share a launch, unless one needs the other") {
  for (const bool depends : {false, true}) {
    Sketch s;
    const ops::Value x = s.input({40, 64});
    const ops::Value first = matmul(x, s.weights({64, 32}));
    s.graph.output("first", first.id());
    const ops::Value second = matmul(x, s.weights({64, 32})) * 2;
    CHECK(launches(s.lower(depends ? second + first : second, "ptx:sm_80")).size() ==
          (depends ? 2 : 1));
  }
}

TEST_CASE("padding is a halo that is written beside its tensor") {
  Sketch s;
  const Variant variant = s.lower(s.convolve(s.convolve(s.input({1, 4, 5, 5}), 8, 1), 8, 3));
  const std::vector<Launch> all = launches(variant);
  REQUIRE(all.size() == 3);
  CHECK(launches(variant, "halo").size() == 1);
  CHECK(variant.plans[0].arena_bytes == round_up(int64_t{8} * 7 * 7 * 4, 64));
  CHECK(all[1].after.empty());
  CHECK(all[2].after == std::vector{0, 1});
}

TEST_CASE("tokens that are convolved as an image are stored as one, with its halo") {
  Sketch s;
  const ops::Value tokens = matmul(s.input({36, 8}), s.weights({8, 16}));
  const Variant variant =
      s.lower(s.convolve(reshape(transpose(tokens, {1, 0}), {1, 16, 6, 6}), 8, 3));
  CHECK(launches(variant).size() == 3);
  CHECK(launches(variant, "halo").size() == 1);
}

TEST_CASE("equal layers share a kernel, and a chain of them two buffers") {
  Sketch s;
  ops::Value x = s.input({16, 32});
  for (int layer = 0; layer < 12; ++layer) x = maximum(matmul(x, s.weights({32, 32})), 0);
  const Variant variant = s.lower(x);
  CHECK(launches(variant).size() == 12);
  CHECK(variant.kernels.size() <= 3);  // the caller's tensors are less aligned
  CHECK(variant.plans[0].arena_bytes == 2 * 16 * 32 * 4);
}

TEST_CASE("evenly spaced indices make a gather a view, and other indices do not") {
  for (const int64_t last : {5, 6}) {
    Sketch s;
    const ops::Value x = s.input({8});
    const NodeId indices = s.graph.constant(Tensor::of_integers(DType::i64, {3}, Dims{1, 3, last}));
    s.graph.output("y", s.graph.gather(x.id(), {indices}, {3}, {{loaded(0, 8)}}));
    const Graph simple = simplify(s.graph);
    CHECK(simple[simple.outputs[0].node].is<node::View>() == (last == 5));
  }
}

TEST_CASE("buffers that are in use together never overlap") {
  std::mt19937 random(1);
  std::vector<Allocation> all(200);
  for (Allocation& a : all) {
    a = {static_cast<int64_t>(random() % 1000), static_cast<int>(random() % 100)};
    a.last = a.first + static_cast<int>(random() % 10);
  }
  const int64_t size = pack_arena(all, 64);
  for (const Allocation& a : all) {
    CHECK((a.offset % 64 == 0 && a.offset + a.bytes <= size));
    CHECK(std::ranges::none_of(all, [&](const Allocation& b) {
      return &a != &b && a.first <= b.last && b.first <= a.last &&
             std::max(a.offset, b.offset) < std::min(a.offset + a.bytes, b.offset + b.bytes);
    }));
  }
}

}  // namespace
}  // namespace ingot
