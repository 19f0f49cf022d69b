#include <doctest/doctest.h>
#include <sys/mman.h>

#include <array>
#include <cstring>
#include <thread>

#include "aot/bundle/codes.h"
#include "tests/loader/sample.h"

namespace ingot::sample {
namespace {

const SessionOptions one_thread{.backend = Backend::cpu, .threads = 1};

/// A bundle in executable memory, as firmware has it in flash.
class Flash {
 public:
  explicit Flash(const BundleFile& file, size_t spare_bytes = 0)
      : used_(round_up(file.bytes().size(), 4096)), size_(used_ + spare_bytes) {
    bytes_ = mmap(nullptr, size_, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS,
                  -1, 0);
    std::memcpy(bytes_, file.bytes().data(), file.bytes().size());
    const ingot_options options{.decompress = ingot_zstd_decompress};
    REQUIRE(ingot_bundle_open(&bundle, bytes_, used_, &options, nullptr) == INGOT_OK);
  }
  Flash(const Flash&) = delete;
  Flash& operator=(const Flash&) = delete;
  ~Flash() { munmap(bytes_, size_); }

  void* spare() const { return static_cast<char*>(bytes_) + used_; }
  ingot_bundle bundle{};

 private:
  size_t used_;
  size_t size_;
  void* bytes_;
};

/// Four elements in and out, with no shapes.
struct Buffers {
  std::array<std::array<int32_t, 4>, 4> data{{{1, 2, 3, 4}, {5, 6, 7, 8}}};
  std::array<ingot_tensor, 4> tensors{};
  ingot_error error{};

  Buffers() {
    for (size_t i = 0; i < data.size(); ++i) tensors[i] = {.data = data[i].data(), .bytes = 16};
  }
  std::string run(ingot_context& context) {
    return ingot_run(&context, 0, &tensors[0], 2, &tensors[2], 2, &error) ? error.message : "ok";
  }
  Numbers total() const { return {data[3].begin(), data[3].end()}; }
};

void check_core_alone(const ingot_model& model) {
  alignas(INGOT_ALIGNMENT) std::array<char, 2048> memory;
  CHECK(ingot_context_bytes(&model) == memory.size());
  ingot_context context;
  CHECK(ingot_context_init(&context, &model, memory.data(), 2047, nullptr) == INGOT_ERROR_MEMORY);
  REQUIRE(ingot_context_init(&context, &model, memory.data(), memory.size(), nullptr) == INGOT_OK);
  Buffers buffers;
  CHECK(buffers.run(context) == "dimension 'n' has no value");
  ingot_set_dimension(&context, ingot_find_dimension(&model.bundle, "n"), 4, nullptr);
  CHECK(buffers.run(context) == "ok");
  CHECK(buffers.total() == Oracle().call({1, 2, 3, 4}, {5, 6, 7, 8})[1]);
}

TEST_CASE("the CPU runs every kind of plan, on any number of threads") {
  for (const int threads : {1, 2, 3, 16}) {
    check_backend({.backend = Backend::cpu, .threads = threads, .poison = true});
    check_backend({.backend = Backend::cpu, .threads = threads, .profile = true});
  }
}

TEST_CASE("the core alone runs a bundle where it lies") {
  const Flash flash(bundle());
  ingot_model model;
  REQUIRE(ingot_model_init(&model, &flash.bundle, nullptr, nullptr, 0, nullptr) == INGOT_OK);
  check_core_alone(model);
}

TEST_CASE("the core decompresses into the caller's memory") {
  const Flash flash(make_bundle(program({"cpu"}), {.compression = 3}), 1 << 16);
  ingot_model model;
  CHECK(ingot_model_init(&model, &flash.bundle, nullptr, flash.spare(), 64, nullptr) ==
        INGOT_ERROR_MEMORY);
  REQUIRE(!ingot_model_init(&model, &flash.bundle, nullptr, flash.spare(), 1 << 16, nullptr));
  check_core_alone(model);
}

TEST_CASE("the best variant that the processor can run is chosen") {
  const Flash flash(
      make_bundle(program({"cpu:x86-64-v3", "cpu:aarch64", "cpu:x86-64-v4", "cpu:x86-64-v2"})));
  const auto choice = [&](const ingot_cpu& cpu) -> std::string {
    ingot_model model;
    ingot_error error;
    return ingot_model_init(&model, &flash.bundle, &cpu, nullptr, 0, &error) ? error.message
                                                                             : model.target;
  };
  const auto processor = [](const char* name) {
    const Processor needs = processor_of(find_target(name));
    ingot_cpu cpu{static_cast<uint32_t>(needs.architecture)};
    for (const Requirement& need : needs.requirements) cpu.features[need.word] |= need.mask;
    return cpu;
  };
  for (const char* name : {"cpu:x86-64-v2", "cpu:x86-64-v3", "cpu:x86-64-v4", "cpu:aarch64"}) {
    CHECK(choice(processor(name)) == name);
  }
  ingot_cpu cpu = processor("cpu:sapphirerapids");
  CHECK(choice(cpu) == "cpu:x86-64-v4");
  cpu.features[INGOT_X86_XCR0] = 7;  // the system does not save AVX-512's registers
  CHECK(choice(cpu) == "cpu:x86-64-v3");
  cpu.features[INGOT_X86_LEAF1_ECX] &= ~(1U << 20);
  CHECK_MENTIONS(choice(cpu), "cpu:x86-64-v2: this CPU lacks sse4.2");
  CHECK_MENTIONS(choice(cpu), "cpu:aarch64: built for another architecture");
}

TEST_CASE("32-bit Arm code runs with the features that a 64-bit kernel reports") {
  const Flash flash(make_bundle(program({"cpu:armv7-a"})));
  const auto status_with = [&](uint32_t hwcap) {
    const ingot_cpu cpu{INGOT_ARCHITECTURE_ARM, {hwcap}};
    ingot_model model;
    return ingot_model_init(&model, &flash.bundle, &cpu, nullptr, 0, nullptr);
  };
  constexpr uint32_t without_d32 = 0x37b0d6;
  constexpr uint32_t neon = 1U << 12;
  CHECK(status_with(without_d32) == INGOT_OK);
  CHECK(status_with(without_d32 & ~neon) == INGOT_ERROR_UNSUPPORTED);
}

TEST_CASE("the loader can check for every built-in target") {
  for (const Target& target : known_targets()) {
    if (!target.is_gpu()) CHECK(error_of([&] { processor_of(target); }) == "no error");
  }
}

TEST_CASE("a missing variant is named") {
  const BundleFile file = make_bundle(program({"cpu:x86-64-v2"}));
  CHECK_MENTIONS(error_of([&] { Session(file, {.backend = Backend::cuda}); }),
                 "the bundle has no CUDA variant; it was compiled for cpu:x86-64-v2");
}

TEST_CASE("a wrong call is refused by name, and changes no state") {
  Session session(bundle(), one_thread);
  const auto refusal = [&](const std::vector<Tensor>& inputs) {
    return error_of([&] { session.run(inputs); });
  };
  const Tensor four = tensor(ramp(4, 0));
  CHECK(refusal({four}) == "inputs: got 1, need 2");
  CHECK(refusal({four, tensor(ramp(5, 0))}) == "input 'y=1/é' has shape [5], not [4]");
  CHECK(refusal({four, Tensor::splat(four.at(0))}) == "input 'y=1/é' has shape [], not [4]");
  CHECK(refusal({tensor(ramp(101, 0)), four}) == "dimension 'n' is 101, outside 1..100");
  CHECK(refusal({convert(four, DType::f32), four}) ==
        "input 'x' has dtype f32, but the model takes i32");

  session.set_dimension("n", 4);
  const auto refusal_after = [&](size_t index, const auto& change) {
    Buffers buffers;
    change(buffers.tensors[index]);
    return buffers.run(session.context());
  };
  CHECK(refusal_after(0, [](auto& t) { t.bytes = 20; }) == "input 'x' has 20 bytes, not 16");
  CHECK(refusal_after(2, [](auto& t) { t.bytes = 12; }) == "output 'sum' has 12 bytes, not 16");
  CHECK_MENTIONS(refusal_after(0, [](auto& t) { t.dtype = INGOT_F32; }), "dtype");
  CHECK_MENTIONS(refusal_after(0, [](auto& t) { t.data = nullptr; }), "null");
  CHECK_MENTIONS(refusal_after(3, [](auto& t) { t.offset = 1; }), "misaligned");
  CHECK_MENTIONS(refusal_after(2, [](auto& t) { t.offset = 4; }), "overlaps");
  CHECK(ingot_run(&session.context(), 3, nullptr, 0, nullptr, 0, nullptr) == INGOT_ERROR_ARGUMENT);
  CHECK_MENTIONS(error_of([&] { session.restore_state({}); }), "0 bytes, not 1024");
  Oracle oracle;
  check_call(session, oracle, 100);
}

TEST_CASE("a dimension that no shape uses must be set") {
  Program cached = program({"cpu"});
  cached.symbols.push_back({"past", 0, 9});
  Session session(make_bundle(cached), one_thread);
  Oracle oracle;
  CHECK(error_of([&] { check_call(session, oracle, 3); }) == "dimension 'past' has no value");
  session.set_dimension("past", 0);
  check_call(session, oracle, 3);
}

TEST_CASE("extents follow the compiler's arithmetic") {
  Program shapes = program({"cpu"});
  const Index n = shapes.signatures[0].inputs[0].shape[0];
  const Shape shape{(n - 50) / 7 + 8, (30 - n * 3) % 11, min(n, 9) * 2 + max(n / 2, 3), 100 - n, 5};
  shapes.signatures[1].outputs[0].shape = shape;
  Session session(make_bundle(shapes), one_thread);
  for (int value = 1; value <= capacity; ++value) {
    Dims expected;
    for (const Index& extent : shape)
      expected.push_back(extent.evaluate([&](auto) { return value; }));
    session.set_dimension("n", value);
    CHECK(session.current_shape(1, INGOT_OUTPUT, 0) == expected);
  }
}

TEST_CASE("names and metadata can be read") {
  const ingot_bundle* opened = &bundle().bundle();
  ingot_metadata_info metadata;
  REQUIRE(!ingot_describe_metadata(opened, ingot_find_metadata(opened, "labels"), &metadata));
  CHECK(std::string(metadata.value) == "cat,dog");
  CHECK(ingot_describe_metadata(opened, ingot_find_metadata(opened, "label"), &metadata));
  CHECK(ingot_find_tensor(opened, 0, INGOT_OUTPUT, "total") == 1);
  CHECK(ingot_find_tensor(opened, 0, INGOT_INPUT, "total") == INGOT_NOT_FOUND);
  ingot_tensor_info state;
  REQUIRE(!ingot_describe_tensor(opened, 0, INGOT_STATE, 0, &state));
  CHECK(state.bytes == 400);
  CHECK(state.scale == 0.5);
  CHECK(state.zero_point == -3);
}

TEST_CASE("several contexts of one model run at once") {
  const Session owner(bundle(), one_thread);
  Oracle oracle;
  Numbers expected;
  constexpr int calls = 2000;
  for (int i = 0; i < calls; ++i) expected = oracle.call({1, 2, 3, 4}, {5, 6, 7, 8})[1];
  std::array<Buffers, 4> buffers;
  std::vector<std::jthread> threads;
  for (uint32_t number = 0; number < buffers.size(); ++number) {
    threads.emplace_back([&, number] {
      const ingot_context_options options{.threads = number + 1};
      ingot_context context;
      ingot_context_create(&context, &owner.model(), &options, nullptr);
      ingot_set_dimension(&context, 0, 4, nullptr);
      for (int i = 0; i < calls; ++i) buffers[number].run(context);
      ingot_context_destroy(&context);
    });
  }
  threads.clear();
  for (const Buffers& result : buffers) CHECK(result.total() == expected);
}

}  // namespace
}  // namespace ingot::sample
