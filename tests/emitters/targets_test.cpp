// Whole models for other processors, run by the loader's core under QEMU; and profiles in JSON.
#include <doctest/doctest.h>

#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "aot/bundle/writer.h"
#include "aot/compile.h"
#include "aot/import/import.h"
#include "aot/run/tensor_file.h"
#include "aot/verify/compare.h"
#include "ir/error.h"
#include "tests/emitters/qemu.h"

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

void check_model(const fs::path& folder, const Target& target, const Guest& guest) {
  const std::vector<Tensor> inputs = stored(folder, "input");
  const std::vector<Tensor> outputs = stored(folder, "output");
  ImportOptions importing;
  for (const Tensor& input : inputs) importing.examples.emplace_back("", input);
  const fs::path file =
      folder / (fs::exists(folder / "model.onnx") ? "model.onnx" : "model.tflite");
  CompileOptions options;
  options.targets = {target};
  const BundleFile bundle = make_bundle(compile(import_model(file, importing).model, options));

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
    CHECK(compare(actual, outputs[i], 1e-3).problem == "");
  }
}

TEST_CASE("models run on every other processor") {
  std::vector<std::string> sources{"tests/emitters/guest_bundle.c"};
  for (const char* name : {"bundle", "model", "run", "shapes", "support", "validate"}) {
    sources.push_back(fmt::format("loader/{}.c", name));
  }
  for (const Target& target : known_targets()) {
    if (target.is_gpu() || target.cpu.triple.starts_with("x86")) continue;
    SUBCASE(target.name.c_str()) {
      const Guest guest = build_guest(target, sources);
      if (!guest) fmt::print("skipped: running models for {}, for want of QEMU\n", target.name);
      for (const fs::path& folder : guest ? model_folders() : std::vector<fs::path>{}) {
        CAPTURE(folder.string());
        check_model(folder, target, guest);
      }
    }
  }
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

TEST_CASE("a faulty profile is an error that names the cause") {
  for (const auto& [text, cause] : std::initializer_list<std::pair<const char*, const char*>>{
           {R"({"base": )", "board.json: not JSON"},
           {"[]", "a JSON object"},
           {"{}", "'base' must name"},
           {R"({"base": 3})", "'base' must be text"},
           {R"({"base": "cpu:z80"})", "unknown target 'cpu:z80'"},
           {R"({"base": "cpu", "max_threads": 64})", "unknown key 'max_threads'"},
           {R"({"base": "opencl", "max_grid": [1, 2]})", "three numbers"},
           {R"({"base": "opencl", "max_threads": 0.5})", "a whole number"},
           {R"({"base": "ptx:sm_75", "shared_bytes": 100000})", "to 65536"}}) {
    CHECK_THROWS_WITH_AS(profile(text), doctest::Contains(cause), Error);
  }
}

}  // namespace
}  // namespace ingot::test
