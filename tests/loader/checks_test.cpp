// A failed check reaches the caller once, on every back end, and spoils nothing else.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "aot/tools/inspect/inspect.h"
#include "emitters/emit.h"
#include "ir/builder.h"
#include "tests/loader/sample.h"

namespace ingot::sample {
namespace {

/// Sets the status word, unless it is set, to the first element of its second parameter.
Kernel check_kernel() {
  constexpr Type i32{DType::i32};
  Builder b(DType::i32);
  const Value word = b.parameter();
  const Value number = b.load(i32, b.parameter());
  const Value zero = b.literal(Scalar::of_integer(DType::i32, 0));
  b.when(b.compute(Op::equal, {b.load(i32, word), zero}), [&] { b.store(word, number); });
  b.kernel().name = "k_check";
  return b.finish();
}

/// The sample, where x[0] of `main` is the number of a check that fails.
Program checked_program(const std::string& target) {
  Program checked = program({target});
  Variant& variant = checked.variants[0];
  variant.plans[0].steps.emplace_back(Launch{.kernel = static_cast<int>(variant.kernels.size()),
                                             .arguments = {{Space::status}, {Space::input, 0}}});
  variant.kernels.push_back(check_kernel());
  variant.code = emit(variant.kernels, variant.target);
  checked.failures = {"node 'first' %s", std::string("second\0node", 11), std::string(600, 'x')};
  return checked;
}

/// Calls `main` on one element, and follows what it should give.
class Caller {
 public:
  explicit Caller(ingot_context& context) : context_(context) {
    REQUIRE(ingot_set_dimension(&context, 0, 1, nullptr) == INGOT_OK);
  }

  /// The message of a call's failed check, or "ok".
  template <class... Arguments>
  std::string operator()(auto function, Arguments... arguments) {
    ingot_error error;
    const ingot_status status = function(&context_, arguments..., &error);
    if (status == INGOT_OK) return "ok";
    CHECK(status == INGOT_ERROR_RANGE);
    CHECK(error.status == status);
    return error.message;
  }

  std::string run(int32_t check) {
    std::array<int32_t, 4> data{check, 5};
    std::array<ingot_tensor, 4> tensors{};
    for (size_t i = 0; i < data.size(); ++i) tensors[i] = {.data = &data[i], .bytes = 4};
    const std::string result = (*this)(ingot_run, 0, &tensors[0], 2, &tensors[2], 2);
    CHECK(std::vector<Numbers>{{data[2]}, {data[3]}} == oracle.call({check}, {5}));
    return result;
  }

  /// `memory` is on the device, and holds the number of each check, 16 bytes apart.
  std::string queue(void* memory, int32_t check) {
    const auto at = [&](size_t slot) {
      return ingot_tensor{.data = memory, .bytes = 4, .memory = INGOT_DEVICE, .offset = 16 * slot};
    };
    const std::array tensors{at(check), at(0), at(3), at(4)};
    oracle.call({check}, {0});
    return (*this)(ingot_run, 0, &tensors[0], 2, &tensors[2], 2);
  }

  Oracle oracle;

 private:
  ingot_context& context_;
};

void check_waiting_runs(const BundleFile& file, const SessionOptions& options = {}) {
  Session session(file, options);
  Caller call(session.context());
  CHECK(call.run(0) == "ok");
  CHECK(call.run(1) == "node 'first' %s");
  CHECK(call(ingot_wait) == "ok");
  CHECK(call.run(0) == "ok");
  CHECK(call.run(2) == "second\\x00node");
  CHECK(call.run(3) == std::string(sizeof(ingot_error::message) - 1, 'x'));
  CHECK(call.run(4) == "check 4 failed");
  CHECK(call.run(-1) == "check 4294967295 failed");
  CHECK(call.run(0) == "ok");
}

void check_queued_runs(const BundleFile& file, bool profile) {
  Session session(file, {.profile = profile});
  Caller call(session.context());
  std::array<int32_t, 20> host{0, 0, 0, 0, 1, 0, 0, 0, 2};
  std::vector<std::byte> state = session.save_state();
  const std::vector<std::byte> initial = state;
  void* memory = nullptr;
  REQUIRE(call(ingot_device_allocate, sizeof host, &memory) == "ok");
  const auto write = [&] { return call(ingot_device_write, memory, host.data(), sizeof host); };
  REQUIRE(write() == "ok");

  const auto afresh = [&](const std::string& result) {
    call.oracle = {};
    return result;
  };
  const std::vector<std::function<std::string()>> waiting_calls{
      [&] { return call(ingot_wait); },
      [&] { return call.run(0); },
      [&] { return call.run(1); },
      [&] { return call(ingot_device_read, memory, host.data(), sizeof host); },
      write,
      [&] { return call(ingot_state_save, state.data(), state.size()); },
      [&] { return afresh(call(ingot_state_restore, initial.data(), initial.size())); },
      [&] { return afresh(call(ingot_state_reset)); }};
  if (profile) {
    CHECK(call.queue(memory, 2) == "second\\x00node");
  } else {
    for (const auto& wait : waiting_calls) {
      for (const int check : {0, 2, 1, 0}) CHECK(call.queue(memory, check) == "ok");
      CHECK(wait() == "second\\x00node");
      CHECK(call.run(0) == "ok");
    }
    CHECK(host[16] != 0);
    CHECK(state != initial);
  }
  ingot_device_free(&session.context(), memory);
}

void check_gpu(const std::string& target) {
  const Program checked = checked_program(target);
  const BundleFile file = make_bundle(checked);
  check_waiting_runs(file, {.poison = true});
  for (const bool profile : {false, true}) check_queued_runs(file, profile);
  check_waiting_runs(make_bundle(on_two_devices(checked)), {.device = "0,0"});
}

TEST_CASE("a failed check fails its own call on the CPU") {
  const Program checked = checked_program("cpu");
  const BundleFile file = make_bundle(checked, {.compression = 3});
  for (const int threads : {1, 3}) {
    for (const bool profile : {false, true})
      check_waiting_runs(file, {.threads = threads, .poison = true, .profile = profile});
  }
  check_waiting_runs(make_bundle(on_two_devices(checked)), {.device = "0,0"});

  const Session loaded(file);
  alignas(INGOT_ALIGNMENT) std::array<char, 2048> memory;
  ingot_context core;
  REQUIRE(!ingot_context_init(&core, &loaded.model(), memory.data(), memory.size(), nullptr));
  Caller call(core);
  CHECK(call.run(1) == "node 'first' %s");
  CHECK(call.run(0) == "ok");
}

TEST_CASE("a check that fails on just one of several devices fails the call") {
  Program checked = on_two_devices(checked_program("cpu"));
  const Region device_number{Space::dims, 0, 4};
  std::get<Launch>(checked.variants[0].plans[0].steps.back()).arguments[1] = device_number;
  Session session(make_bundle(checked), {.device = "0,0"});
  CHECK(Caller(session.context()).run(0) == "node 'first' %s");
}

TEST_CASE("a failed check reaches the next wait on installed GPU drivers") {
  if (has_device(Backend::cuda)) check_gpu("ptx:sm_80");
  if (has_device(Backend::opencl)) check_gpu("opencl");
}

TEST_CASE("a failed check reaches the next wait on CUDA" * doctest::test_suite("mock CUDA")) {
  const mock_cuda& mock = fresh_cuda_mock();
  check_gpu("ptx:sm_80");
  CHECK(mock.live_objects == 0);
}

TEST_CASE("only a bundle with checks has their section, which its status word needs") {
  CHECK(std::ranges::count(bundle().sections(), INGOT_SECTION_CHECKS,
                           &ingot_format_section::kind) == 0);
  const BundleFile file = make_bundle(checked_program("cpu"), {.strip = true});
  CHECK_MENTIONS(inspect_as_text(file), "checks\n  1  node 'first' %s\n  2  second");

  const auto open_as = [&](uint16_t kind) {
    std::vector<std::byte> bytes(file.bytes().begin(), file.bytes().end());
    const auto* field = reinterpret_cast<const std::byte*>(&file.bundle().checks_->kind);
    std::memcpy(&bytes[field - file.bytes().data()], &kind, sizeof kind);
    const ingot_options options{.flags = INGOT_SKIP_CHECKSUMS};
    ingot_bundle opened;
    return ingot_bundle_open(&opened, bytes.data(), bytes.size(), &options, nullptr);
  };
  CHECK(open_as(INGOT_SECTION_CHECKS) == INGOT_OK);
  CHECK(open_as(INGOT_SECTION_CHECKS + 1) == INGOT_ERROR_VERSION);
  CHECK(open_as(INGOT_SECTION_NOTES) == INGOT_ERROR_DAMAGED);
}

}  // namespace
}  // namespace ingot::sample
