// Whole models for other processors, run by the loader's core under QEMU; and profiles in JSON.
#include <doctest/doctest.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <set>
#include <sstream>

#include "aot/bundle/writer.h"
#include "aot/compile/compile.h"
#include "aot/compile/target_profile.h"
#include "aot/import/import.h"
#include "aot/io/tensor_file.h"
#include "aot/session/compare.h"
#include "aot/tools/verify/runner.h"
#include "emitters/host.h"
#include "ir/error.h"
#include "ir/evaluate.h"
#include "tests/emitters/qemu.h"
#include "tests/skip.h"

namespace ingot::test {
namespace {

namespace fs = std::filesystem;

/// Our own small model, and the folders in INGOT_CROSS_MODELS, which has colons between them.
std::vector<fs::path> model_folders() {
  std::vector<fs::path> folders{INGOT_SOURCE_ROOT "/testdata/shapes"};
  const char* more = std::getenv("INGOT_CROSS_MODELS");
  std::istringstream list(more != nullptr ? more : "");
  for (std::string folder; std::getline(list, folder, ':');) folders.emplace_back(folder);
  return folders;
}

std::vector<Tensor> stored(const fs::path& folder, std::string_view role) {
  std::vector<Tensor> tensors;
  while (true) {
    const fs::path path = folder / fmt::format("test_data_set_0/{}_{}.pb", role, tensors.size());
    if (!fs::exists(path)) return tensors;
    tensors.push_back(read_tensor(path).dense());
  }
}

struct Example {
  std::string name;
  Model model;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  double tolerance = 1e-3;
};

Example read_example(const fs::path& folder) {
  Example example{folder, {}, stored(folder, "input"), stored(folder, "output")};
  ImportOptions options;
  for (const Tensor& input : example.inputs) options.examples.emplace_back("", input);
  const char* file = fs::exists(folder / "model.onnx") ? "model.onnx" : "model.tflite";
  example.model = import_model(folder / file, options).model;
  return example;
}

/// Padded integer convolutions with every extreme operand, whose sizes fit no tile or dot product,
/// and a look-up in a table of bytes.
Example integer_convolutions() {
  struct Layer {
    DType data, weights;
    int64_t groups, channels, filters, window, stride;
  };
  Example example{"integer convolutions"};
  Graph& graph = example.model.entries.emplace_back("main").graph;
  std::mt19937_64 random;
  const auto noise = [&](DType dtype, const Dims& shape) {
    std::vector<int64_t> values(element_count(shape));
    for (int64_t& value : values) value = random() % 4 == 0 ? 1 << (bits(dtype) - 1) : random();
    return Tensor::of_integers(dtype, shape, values);
  };
  for (const Layer& it :
       {Layer{DType::i8, DType::i8, 1, 3, 19, 3, 2}, Layer{DType::i8, DType::i8, 2, 37, 5, 1, 1},
        Layer{DType::i8, DType::i8, 21, 1, 1, 3, 1}, Layer{DType::u8, DType::u8, 1, 6, 9, 2, 1},
        Layer{DType::i16, DType::i16, 1, 5, 8, 1, 3}}) {
    const Dims image{7, 5, it.groups, it.channels};
    example.inputs.push_back(noise(it.data, image));
    const std::string name = std::to_string(example.inputs.size());
    const Shape shape{ceil_div(7, it.stride), ceil_div(5, it.stride), it.groups, it.filters};
    const Shape window{it.window, it.window, it.channels};
    const Indices i = axes(shape);
    const Indices k = axes(window, 4);
    const NodeId sums = graph.contract(
        graph.input("x" + name, it.data, to_shape(image)),
        graph.constant(
            noise(it.weights, {it.groups, it.filters, it.window, it.window, it.channels})),
        DType::i32, shape,
        {Access::padded(
             {i[0] * it.stride + k[0] - (it.window / 2), i[1] * it.stride + k[1], i[2], k[2]},
             to_shape(image), Scalar::of(it.data, 7)),
         {{i[2], i[3], k[0], k[1], k[2]}},
         window});
    graph.output("y" + name, sums);
  }
  constexpr int64_t bytes_looked_up = 333;
  example.inputs.push_back(noise(DType::u8, {bytes_looked_up}));
  graph.output("found", graph.gather(graph.constant(noise(DType::i8, {256})),
                                     {graph.input("positions", DType::u8, {bytes_looked_up})},
                                     {bytes_looked_up}, {{loaded(0, 256)}}));
  for (const Tensor& output : evaluate(graph, example.inputs))
    example.outputs.push_back(output.dense());
  return example;
}

/// Products with weights of every width, of rows that int8 holds exactly. Some rows and columns are
/// at the ends of their ranges throughout, where a narrow sum would overflow.
Example quantized_products() {
  struct Layer {
    int bits;
    int64_t block, rows;
    bool is_centred;  // or else it has zero points and minima
    Precision precision = Precision::int8;
  };
  constexpr int64_t depth = 104, columns = 37, rounded_together = 32;
  Example example{.name = "quantized products", .tolerance = 1e-5};
  Graph& graph = example.model.entries.emplace_back("main").graph;
  std::mt19937 random;
  const auto filled = [&](DType dtype, const Dims& shape, const auto& element) {
    std::vector<double> values;
    for (int64_t i = 0; i < element_count(shape); ++i)
      values.push_back(element(i / shape[1], i % shape[1]));
    return Tensor::of(dtype, shape, values);
  };
  for (const Layer& it :
       {Layer{4, 32, 1, true}, Layer{4, 8, 7, false}, Layer{5, 32, 1, false},
        Layer{5, 64, 13, true}, Layer{6, 16, 2, true}, Layer{6, depth, 101, false},
        Layer{8, 32, 1, true}, Layer{8, depth, 9, false}, Layer{3, 16, 1, false, Precision::exact},
        Layer{2, 32, 3, true, Precision::exact}}) {
    const int count = 1 << it.bits;
    const auto integer = [&](int64_t, int64_t column) {
      return column < 2 ? column * (count - 1) : random() % count;
    };
    const auto real = [&](int64_t, int64_t) { return (random() % 200 / 100.0) - 1; };
    const Dims blocks{ceil_div(depth, it.block), columns};
    NodeIds operands{
        graph.constant(filled(DType::u8, {depth, columns}, integer)),
        graph.constant(filled(DType::f16, blocks, real)),
        graph.constant(it.is_centred ? Tensor::splat(Scalar::of(DType::u8, count / 2.0), blocks)
                                     : filled(DType::u8, blocks, integer))};
    if (!it.is_centred) operands.push_back(graph.constant(filled(DType::f16, blocks, real)));
    const NodeId weights =
        graph.add({node::Dequantize{{it.block, 1}}, operands, DType::f32, {depth, columns}});
    example.inputs.push_back(filled(DType::f32, {it.rows, depth}, [&](int64_t row, int64_t k) {
      const int64_t block = k / rounded_together;
      const bool is_extreme = k % rounded_together == 5 || (row + block) % 3 == 0;
      const double steps = is_extreme ? (row % 2 == 0 ? -127 : 127) : (random() % 255) - 127.0;
      return it.precision == Precision::exact ? real(row, k) : std::ldexp(steps, -block);
    }));
    const std::string name = std::to_string(example.inputs.size());
    const Indices i = axes({it.rows, columns, depth});
    graph.output("y" + name,
                 graph.contract(graph.input("x" + name, DType::f32, {it.rows, depth}), weights,
                                DType::f32, {it.rows, columns},
                                {{{i[0], i[2]}}, {{i[2], i[1]}}, {depth}, it.precision}));
  }
  for (const Tensor& output : evaluate(graph, example.inputs))
    example.outputs.push_back(output.dense());
  return example;
}

void check_example(const Example& example, const Target& target, const Guest& guest) {
  const auto& [name, model, inputs, outputs, tolerance] = example;
  CAPTURE(example.name);
  CompileOptions options;
  options.targets = {target};
  const BundleFile bundle = make_bundle(compile(model, options));

  constexpr std::byte poison{0xff};
  std::vector<Bytes> parts{{bundle.bytes().begin(), bundle.bytes().end()},
                           Bytes(sizeof(ingot_error)),
                           Bytes(4 << 20, poison)};
  for (const Tensor& input : inputs) parts.emplace_back(input.data, input.data + input.byte_size());
  for (const Tensor& output : outputs) parts.emplace_back(output.byte_size(), poison);
  guest({static_cast<uint32_t>(inputs.size()), static_cast<uint32_t>(outputs.size())}, parts);

  REQUIRE(std::string(from_bytes<ingot_error>(parts[1])[0].message) == "");
  REQUIRE(!outputs.empty());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Bytes& result = parts[parts.size() - outputs.size() + i];
    const Tensor actual = Tensor::copy(outputs[i].dtype, outputs[i].shape, result.data());
    CHECK(compare(actual, outputs[i], tolerance).problem == "");
  }
}

TEST_CASE("models run on every other processor") {
  std::vector<Example> examples{integer_convolutions()};
  for (const fs::path& folder : model_folders()) examples.push_back(read_example(folder));
  std::set<std::vector<std::string>> feature_sets;
  for (const Target& target : known_targets()) {
    if (target.is_gpu() || target.cpu.triple.starts_with("x86")) continue;
    if (!feature_sets.insert(target.cpu.features).second && !target.cpu.microcontroller) continue;
    SUBCASE(target.name.c_str()) {
      const Guest guest = build_bundle_guest(target);
      if (!guest) skip(fmt::format("running models for {}, for want of QEMU", target.name));
      for (const Example& example : examples) {
        if (guest) check_example(example, target, guest);
      }
      if (guest && target.cpu.triple.starts_with("aarch64"))
        check_example(quantized_products(), target, guest);
    }
  }
}

void check_in_every_tile(const Example& example, double tolerance) {
  for (const Target& target : known_targets()) {
    for (int rank = 0; host_runs(target) && !target.cpu.expands_amx && rank < 3; ++rank) {
      CompileOptions options;
      options.configuration_rank = rank;
      const auto outputs = Runner(example.model, options, target, {}).run(0, example.inputs);
      for (size_t i = 0; i < outputs.size(); ++i) {
        INFO(target.name, ", rank ", rank, ", output ", i);
        CHECK(compare(outputs[i], example.outputs.at(i), tolerance).problem == "");
      }
    }
  }
}

TEST_CASE("integer convolutions are exact in every tile on this processor") {
  check_in_every_tile(integer_convolutions(), 0);
}

TEST_CASE(
    "quantized products lose nothing of rows that int8 holds, in every tile on this processor") {
  const Example example = quantized_products();
  check_in_every_tile(example, example.tolerance);
}

Target profile(std::string_view text) {
  const Folder folder;
  folder.write("board.json", text);
  return resolve_target(folder.path + "/board.json");
}

TEST_CASE("a profile changes the limits of its base") {
  const Target gpu = profile(R"({"base": "opencl", "max_threads": 64, "max_grid": [16, 8, 4]})");
  CHECK(gpu.name == "opencl:board");
  CHECK(gpu.backend == Backend::opencl);
  CHECK(gpu.gpu.limits.block_threads == 64);
  CHECK(gpu.gpu.limits.grid == std::array<int64_t, 3>{16, 8, 4});

  const Target cpu = profile(R"({"base": "cpu:aarch64", "name": "pi", "l2_bytes": 65536})");
  CHECK(cpu.name == "cpu:aarch64:pi");
  CHECK(cpu.cpu.l2_bytes == 65536);
  CHECK(cpu.cpu.features == find_target("cpu:aarch64").cpu.features);
}

TEST_CASE("a profile's extension may be in capitals") {
  const Folder folder;
  folder.write("BOARD.JSON", R"({"base": "opencl"})");
  CHECK(resolve_target(folder.path + "/BOARD.JSON").name == "opencl:BOARD");
}

TEST_CASE("a profile may take all the shared memory that a card of its base has") {
  CHECK(profile(R"({"base": "ptx:sm_80", "shared_bytes": 166912})").gpu.shared_bytes == 163 << 10);
  CHECK(profile(R"({"base": "ptx:sm_90", "shared_bytes": 232448})").gpu.shared_bytes == 227 << 10);
  CHECK(profile(R"({"base": "ptx:sm_90"})").gpu.shared_bytes == 99 << 10);
}

TEST_CASE("Linux's word for a Neoverse N1 has all that the dot product's target needs") {
  const std::vector<std::string> present = aarch64_features(0x10119fff, 0);
  const Target target = find_target("cpu:cortex-a55");
  for (const std::string& feature : target.cpu.features)
    CHECK(std::ranges::count(present, feature) == 1);
  CHECK(aarch64_features(0x887, 0) == std::vector<std::string>{"fp-armv8", "neon"});  // an A72
  CHECK(aarch64_features(0, 1 << 13) == std::vector<std::string>{"i8mm"});
}

TEST_CASE("a faulty profile is an error that names the cause") {
  for (const auto& [text, cause] : std::initializer_list<std::pair<const char*, const char*>>{
           {R"({"base": )", "board.json: line 1, column 10: not valid JSON"},
           {"[]", "expected an object"},
           {"{}", "'base' must name"},
           {R"({"base": 3})", "column 10: expected a string"},
           {R"({"base": "cpu", "base": "opencl"})", R"("base" is given twice)"},
           {R"({"base": "cpu", "l2": 4096})", "other keys are l1_bytes, l2_bytes"},
           {R"({"base": "cpu:z80"})", "unknown target 'cpu:z80'"},
           {R"({"base": "cpu", "max_threads": 64})", R"("max_threads" has no meaning)"},
           {R"({"base": "opencl", "max_grid": [1, 2]})", "three numbers"},
           {R"({"base": "opencl", "max_threads": 0.5})", "a whole number"},
           {R"({"base": "ptx:sm_75", "shared_bytes": 100000})", "to 65536"}}) {
    CHECK_THROWS_WITH_AS(profile(text), doctest::Contains(cause), Error);
  }
}

}  // namespace
}  // namespace ingot::test
