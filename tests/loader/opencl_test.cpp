// The OpenCL back end on a mock driver, in a process of its own with the mock first on its path.
#include <dlfcn.h>
#include <doctest/doctest.h>

#include <cstring>

#include "loader/backends/opencl/opencl_driver.h"
#include "tests/loader/mock_opencl.h"
#include "tests/loader/sample.h"

namespace ingot::sample {
namespace {

mock_opencl& fresh_mock() {
  void* state = dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), "mock_opencl_state");
  REQUIRE(state != nullptr);
  return *static_cast<mock_opencl*>(state) = {.driver_version = "1"};
}

/// How a load with this cache got its program.
std::string load(const std::string& cache, const mock_opencl& settings = {.driver_version = "1"}) {
  const mock_opencl& mock = fresh_mock() = settings;
  {
    const Session session(bundle(), {.backend = Backend::opencl, .cache_folder = cache});
  }
  CHECK(mock.live_objects == 0);
  return std::string(mock.binary_builds != 0 ? "binary " : "") +
         (mock.source_builds != 0 ? "source" : "only");
}

/// One launch, which copies an image of weights to a working image. The mock runs no code.
BundleFile with_images() {
  const Tensor weights = Tensor::splat(Scalar::of(DType::f32, 1), {16});
  Variant variant{.target = find_target("opencl:images"),
                  .kernels = {{.name = "copy"}},
                  .code = {"code"},
                  .constants = {{weights, {16}, {{axis(0, 16)}}}},
                  .images = {{2, 2, DType::f32, 0}, {2, 2, DType::f16}}};
  variant.kernels[0].parameters = {{.reads = true}, {.writes = true}};
  variant.plans = {{{Launch{.arguments = {{Space::image, 0}, {Space::image, 1}}}}}};
  return make_bundle({.signatures = {{"main"}}, .variants = {variant}});
}

/// What loading says once a word of the bundle has another value.
std::string error_with(const BundleFile& file, const void* word, uint32_t value) {
  std::vector<std::byte> bytes(file.bytes().begin(), file.bytes().end());
  std::memcpy(&bytes[static_cast<const std::byte*>(word) - file.bytes().data()], &value, 4);
  const ingot_options options{.flags = INGOT_SKIP_CHECKSUMS};
  ingot_model model{};
  ingot_error error{};
  const ingot_status status =
      ingot_load_memory(&model, bytes.data(), bytes.size(), &options, &error);
  ingot_unload(&model);
  return status == INGOT_OK ? "no error" : error.message;
}

TEST_SUITE("mock OpenCL") {
  TEST_CASE("a failed call leaks no image, and a device without images is named") {
    const BundleFile file = with_images();
    const auto run = [&] { Session(file, {.poison = true}).run({}); };
    const mock_opencl& mock = fresh_mock();
    run();
    // The last call is made while the context is destroyed, which cannot fail.
    for (int failing = mock.calls - 1; failing > 0; --failing) {
      fresh_mock().failing_call = failing;
      CHECK_MENTIONS(error_of(run), "OpenCL");
      CHECK(mock.live_objects == 0);
    }
    fresh_mock().lacks_images = 1;
    CHECK_MENTIONS(error_of(run), "Mock GPU has no images");
  }

  TEST_CASE("a variant beyond a limit of the device or of a built kernel gives way to the next") {
    Program both = program({"opencl", "cpu"});
    both.variants[0].kernels[1].shared_bytes = 4096;
    const BundleFile file = make_bundle(both);
    struct Case {
      uint32_t query;
      uint64_t enough;
      uint64_t too_little;
      const char* cause;
    };
    for (const Case& limit : std::initializer_list<Case>{
             {OPENCL_DEVICE_WORK_GROUP_SIZE, 32, 31,
              "k_add needs 32 work-items in a group, and Mock GPU allows 31"},
             {OPENCL_DEVICE_WORK_ITEM_SIZES, 32, 31, "k_add needs 32 work-items along x"},
             {OPENCL_DEVICE_LOCAL_BYTES, 4096, 4095, "k_accumulate needs 4096 bytes of local"},
             {OPENCL_DEVICE_ALLOCATION_BYTES, 1024, 1023, "the arena needs 1024 bytes in one"},
             {OPENCL_KERNEL_WORK_GROUP_SIZE, 32, 31, "32 work-items in a group, as built"},
             {OPENCL_KERNEL_LOCAL_BYTES, 1 << 20, (1 << 20) + 1, "local memory, as built"}}) {
      mock_opencl& mock = fresh_mock() = {.limited_query = limit.query, .limit = limit.enough};
      CHECK(Session(file).model().backend == INGOT_BACKEND_OPENCL);
      mock.limit = limit.too_little;
      const Session session(file);
      CHECK(session.model().backend == INGOT_BACKEND_CPU);
      CHECK_MENTIONS(session.model().skipped, limit.cause);
      CHECK(mock.live_objects == 0);
    }
  }

  TEST_CASE("weights and images beyond a device's limits are named") {
    const auto refusal = [](const BundleFile& file, uint32_t query, uint64_t limit) {
      fresh_mock() = {.limited_query = query, .limit = limit};
      return error_of([&] { Session{file}; });
    };
    Program heavy = program({"opencl"});
    heavy.variants[0].constants[1] = {tensor(ramp(500, 0)), {500}, {{axis(0, 500)}}, DType::i32};
    CHECK_MENTIONS(refusal(make_bundle(heavy), OPENCL_DEVICE_ALLOCATION_BYTES, 1024),
                   "a pool of weights needs");
    CHECK_MENTIONS(refusal(with_images(), OPENCL_DEVICE_ALLOCATION_BYTES, 63),
                   "an image needs 64 bytes");
    CHECK_MENTIONS(refusal(with_images(), OPENCL_DEVICE_IMAGE_HEIGHT, 1), "an image of 2 x 2");
  }

  TEST_CASE("without checksums, an image that reaches outside the bundle is still refused") {
    const BundleFile file = with_images();
    const ingot_format_range sections =
        file.table<ingot_format_variant>(INGOT_TABLE_VARIANTS)[0].sections;
    const uint32_t* count =
        &file.table<uint32_t>(INGOT_TABLE_INDICES)[sections.first + sections.count];
    const auto* weights = reinterpret_cast<const ingot_format_image*>(count + 1);
    fresh_mock();
    CHECK(error_with(file, count, 2) == "no error");
    CHECK_MENTIONS(error_with(file, count, 1), "bad images");
    CHECK_MENTIONS(error_with(file, count, 3), "bad images");
    CHECK_MENTIONS(error_with(file, &weights->height, 3), "bad images");
    CHECK_MENTIONS(error_with(file, &weights->channel_bytes, 1), "bad images");
    CHECK_MENTIONS(error_with(file, &weights->contents.offset_low, 4), "bad images");
  }

  TEST_CASE("any one failed OpenCL call comes back as an error, and leaks nothing") {
    const std::vector<Tensor> inputs{tensor(ramp(5, 0)), tensor(ramp(5, 1))};
    const auto calls_made = [&](const mock_opencl& mock) {
      Session session(bundle(), {.backend = Backend::opencl});
      session.run(inputs);
      return mock.calls;
    };
    const int calls = calls_made(fresh_mock());
    CHECK(calls > 100);
    for (int failing = 1; failing <= calls; ++failing) {
      mock_opencl& mock = fresh_mock();
      mock.failing_call = failing;
      CHECK_MENTIONS(error_of([&] { calls_made(mock); }), "OpenCL");
      CHECK(mock.live_objects == 0);
    }
  }

  TEST_CASE("a cached binary is used only while it is whole and its driver is the same") {
    const Folder folder;
    const std::string cache = folder / "";
    CHECK(load(cache) == "source");
    CHECK(load(cache) == "binary only");
    CHECK(load(cache, {.driver_version = "2"}) == "source");
    CHECK(load(cache, {.driver_version = "2"}) == "binary only");
    CHECK(load(cache) == "source");
    CHECK(load(cache, {.driver_version = "1", .refuses_binaries = 1}) == "binary source");
    REQUIRE(folder.names().size() == 1);

    const std::string path = folder / folder.names()[0];
    const std::string whole(map_file(path).text());
    std::string flipped = whole;
    flipped.end()[-2] ^= 1;
    for (const std::string& damaged :
         {flipped, whole.substr(0, whole.size() - 1), whole + "?", std::string()}) {
      write_file(path, damaged);
      CHECK(load(cache) == "source");
      CHECK(map_file(path).text() == whole);
    }
  }

  TEST_CASE("a cache's folder is made, and one that cannot be is no error") {
    const Folder folder;
    CHECK(load(folder / "new") == "source");
    CHECK(load(folder / "new") == "binary only");
    write_file(folder / "file", "");
    CHECK(load(folder / "file") == "source");
  }
}

}  // namespace
}  // namespace ingot::sample
