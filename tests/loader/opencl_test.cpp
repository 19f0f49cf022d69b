// The OpenCL back end on a mock driver, in a process of its own with the mock first on its path.
#include <dlfcn.h>
#include <doctest/doctest.h>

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

TEST_SUITE("mock OpenCL") {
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
