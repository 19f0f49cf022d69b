// Runs the routines through NVIDIA's driver.
#include <algorithm>
#include <array>
#include <map>

#include "aot/compile/target_profile.h"
#include "aot/tools/probe/driver.h"
#include "aot/tools/probe/gpu.h"
#include "ir/target.h"

namespace ingot::probe {
namespace {

/// What the loader has no use for, by the names in CUDA's headers less their prefixes.
enum : int {
  warp_size = 10,
  multiprocessor_count = 16,
  l2_cache_size = 38,
  maximum_texture2d_linear_width = 70,
  maximum_texture2d_linear_height = 71,
  resource_type_pitch2d = 3,
  format_float = 0x20,
  address_mode_border = 3,
};

/// CUDA_RESOURCE_DESC, as it is for rows in plain memory.
struct Resource {
  int type;
  cuda_address address;
  int format;
  unsigned channels;
  size_t width, height, pitch;
  std::array<int, 23> zeros;
};
static_assert(sizeof(size_t) < 8 || sizeof(Resource) == 144);

/// CUDA_TEXTURE_DESC. The zeros ask for the nearest pixel, by whole coordinates.
struct Sampling {
  std::array<int, 3> address_modes;
  std::array<int, 23> zeros;
};

struct Api {
  cuda_api common;
  int (*memory_info)(size_t* free, size_t* total);
  int (*record_event)(void* event, void* stream);
  int (*create_texture)(uint64_t*, const Resource*, const Sampling*, const void*);
  int (*destroy_texture)(uint64_t);
};

Api import_api() {
  static const ingot_import imports[] = {{"cuMemGetInfo_v2", offsetof(Api, memory_info)},
                                         {"cuEventRecord", offsetof(Api, record_event)},
                                         {"cuTexObjectCreate", offsetof(Api, create_texture)},
                                         {"cuTexObjectDestroy", offsetof(Api, destroy_texture)}};
  Api api{import_cuda()};
  import_driver(ingot_cuda_library, imports, &api);
  return api;
}

using Handle = std::shared_ptr<void>;

/// Calls a function when the handle dies.
template <class Release>
Handle on_release(Release release) {
  return {nullptr, [release](void*) { release(); }};
}

class Cuda final : public Gpu {
 public:
  explicit Cuda(const std::string& wanted) {
    find_device(wanted);
    void* context = nullptr;
    check(cu_.cuDevicePrimaryCtxRetain(&context, device_), "making a context");
    context_ = on_release([this] { cu_.cuDevicePrimaryCtxRelease_v2(device_); });
    check(cu_.cuCtxPushCurrent_v2(context), "entering a context");
    entered_ = on_release([this, context] {
      void* left = context;
      cu_.cuCtxPopCurrent_v2(&left);
    });
    describe();
    start_ = make_event();
    end_ = make_event();
    output_ = allocate(most_threads * sizeof(uint32_t));
  }

  void set_buffer(std::span<const uint32_t> words) override {
    texture_ = {};
    input_ = {};
    input_ = allocate(words.size_bytes());
    check(cu_.cuMemcpyHtoDAsync_v2(input_.value, words.data(), words.size_bytes(), nullptr),
          "filling a buffer");
    check(cu_.cuStreamSynchronize(nullptr), "filling a buffer");
  }

  void set_image(std::span<const uint32_t> words, size_t side) override {
    set_buffer(words);
    const Resource rows{
        resource_type_pitch2d, input_.value, format_float, 4, side, side, side * 16};
    const Sampling sampling{{address_mode_border, address_mode_border, address_mode_border}};
    uint64_t texture = 0;
    check(api_.create_texture(&texture, &rows, &sampling, nullptr), "making a texture");
    texture_ = {texture, on_release([this, texture] { api_.destroy_texture(texture); })};
  }

  double run(const Launch& launch) override {
    Handle& module = modules_[launch.routine];
    if (!module) module = build(ptx_source(launch.routine));
    void* kernel = nullptr;
    check(cu_.cuModuleGetFunction(&kernel, module.get(), "probe"), "finding a kernel");
    Launch copy = launch;
    Object& input = launch.routine.kind == Routine::Kind::read_image ? texture_ : input_;
    std::array<void*, 4> arguments{&input.value, &output_.value, &copy.trips, &copy.argument};
    const unsigned block = std::min(launch.threads, block_threads);
    check(api_.record_event(start_.get(), nullptr), "timing a kernel");
    check(cu_.cuLaunchKernel(kernel, launch.threads / block, 1, 1, block, 1, 1, 0, nullptr,
                             arguments.data(), nullptr),
          "launching a kernel");
    check(api_.record_event(end_.get(), nullptr), "timing a kernel");
    check(cu_.cuStreamSynchronize(nullptr), "running a kernel");
    float milliseconds = 0;
    check(cu_.cuEventElapsedTime(&milliseconds, start_.get(), end_.get()), "timing a kernel");
    return milliseconds * 1e6;
  }

  uint32_t output(uint32_t thread) override {
    uint32_t word = 0;
    check(cu_.cuMemcpyDtoHAsync_v2(&word, output_.value + (thread * sizeof word), sizeof word,
                                   nullptr),
          "reading a result");
    check(cu_.cuStreamSynchronize(nullptr), "reading a result");
    return word;
  }

 private:
  /// Memory or a texture.
  struct Object {
    uint64_t value = 0;
    Handle owner;
  };

  std::string error_name(int status) const {
    const char* name = nullptr;
    cu_.cuGetErrorName(status, &name);
    return name ? name : fmt::format("error {}", status);
  }

  void check(int status, const char* doing) const {
    if (status != 0) fail("CUDA gave {} while {}", error_name(status), doing);
  }

  int64_t ask(int key) const {
    int value = 0;
    check(cu_.cuDeviceGetAttribute(&value, key, device_), "describing a device");
    return value;
  }

  void find_device(const std::string& wanted) {
    if (const int status = cu_.cuInit(0)) {
      throw NoDevice(fmt::format("CUDA gave {} while starting", error_name(status)));
    }
    int count = 0;
    check(cu_.cuDeviceGetCount(&count), "counting devices");
    std::string message = fmt::format("no CUDA device matches '{}'", wanted);
    for (int number = 0; number < count; ++number) {
      std::array<char, 256> name{};
      check(cu_.cuDeviceGet(&device_, number), "finding a device");
      check(cu_.cuDeviceGetName(name.data(), name.size() - 1, device_), "describing a device");
      description.name = name.data();
      if (ingot_device_matches(wanted.c_str(), number, name.data())) return;
      message += fmt::format("; device {} is {}", number, description.name);
    }
    throw NoDevice(count > 0 ? message : "no CUDA device is installed");
  }

  Target best_base() const {
    const int64_t sm = (10 * ask(CUDA_CAPABILITY_MAJOR)) + ask(CUDA_CAPABILITY_MINOR);
    std::vector<Target> targets = known_targets();
    std::erase_if(targets, [&](const Target& target) {
      const bool is_for_one_chip = target.gpu.shared_bytes > 99 << 10;
      return target.backend != Backend::cuda || target.gpu.sm > sm ||
             (is_for_one_chip && target.gpu.sm != sm);
    });
    if (targets.empty()) {
      throw NoDevice(
          fmt::format("{} is sm_{}, which is older than every PTX target\n"
                      "  try --backend opencl",
                      description.name, sm));
    }
    return std::ranges::max(targets, {}, [](const Target& target) {
      return std::pair(target.gpu.sm, target.gpu.shared_bytes);
    });
  }

  void describe() {
    const Target base = best_base();
    size_t free = 0;
    size_t total = 0;
    check(api_.memory_info(&free, &total), "describing a device");
    description.base = base.name;
    description.compute_units = ask(multiprocessor_count);
    description.buffer_bytes = static_cast<int64_t>(free / 2);
    description.image_side =
        std::min(ask(maximum_texture2d_linear_width), ask(maximum_texture2d_linear_height));
    description.l2_bytes = ask(l2_cache_size);
    description.warp_size = ask(warp_size);
    description.shared_bytes =
        std::min(ask(CUDA_SHARED_BYTES_OPT_IN), most_shared_bytes(base.gpu.sm));
  }

  Handle make_event() const {
    void* event = nullptr;
    check(cu_.cuEventCreate(&event, 0), "making an event");
    return {event, cu_.cuEventDestroy_v2};
  }

  Object allocate(size_t bytes) const {
    cuda_address address = 0;
    check(cu_.cuMemAlloc_v2(&address, bytes), "making a buffer");
    return {address, on_release([this, address] { cu_.cuMemFree_v2(address); })};
  }

  Handle build(const std::string& source) const {
    std::array<char, 4096> log{};
    std::array<int, 2> keys{CUDA_JIT_ERROR_LOG, CUDA_JIT_ERROR_LOG_BYTES};
    std::array<void*, 2> values{log.data(), reinterpret_cast<void*>(log.size() - 1)};
    void* module = nullptr;
    if (const int status =
            cu_.cuModuleLoadDataEx(&module, source.c_str(), 2, keys.data(), values.data())) {
      fail("{} cannot build a kernel of the probe: {}\n{}", description.name, error_name(status),
           log.data());
    }
    return {module, cu_.cuModuleUnload};
  }

  // Each is released before those above it, which it needs.
  const Api api_ = import_api();
  const cuda_api& cu_ = api_.common;
  int device_ = 0;
  Handle context_, entered_, start_, end_;
  Object output_, input_, texture_;
  std::map<Routine, Handle> modules_;
};

}  // namespace

std::unique_ptr<Gpu> open_cuda(const std::string& wanted) { return std::make_unique<Cuda>(wanted); }

}  // namespace ingot::probe
