// Runs the routines through an OpenCL driver.
#include <algorithm>
#include <array>
#include <bit>
#include <map>

#include "aot/tools/probe/driver.h"
#include "aot/tools/probe/gpu.h"
#include "ir/target.h"

namespace ingot::probe {
namespace {

/// What the loader has no use for, by the names in OpenCL's headers less their prefix.
enum : uint32_t {
  device_max_compute_units = 0x1002,
  device_global_mem_cacheline_size = 0x101d,
  device_local_mem_type = 0x1022,
  local = 1,
};

void check(int32_t status, const char* doing) {
  if (status != 0) fail("OpenCL gave error {} while {}", status, doing);
}

using Handle = std::shared_ptr<void>;

/// For the functions whose last argument receives the status.
template <class Create, class... Arguments>
Handle make(const char* doing, int32_t (*release)(void*), Create create, Arguments... arguments) {
  int32_t status = 0;
  void* object = create(arguments..., &status);
  check(status, doing);
  return {object, release};
}

struct Device {
  const opencl_api* cl;
  void* id;

  template <class Value>
  Value ask(uint32_t key) const {
    Value value{};
    check(cl->clGetDeviceInfo(id, key, sizeof value, &value, nullptr), "describing a device");
    return value;
  }

  std::string name() const { return ask<std::array<char, 1024>>(OPENCL_DEVICE_NAME).data(); }
  bool is_gpu() const { return (ask<uint64_t>(OPENCL_DEVICE_TYPE) & OPENCL_TYPE_GPU) != 0; }
};

/// Devices are numbered as the loader does it, with the GPUs first.
Device find_device(const opencl_api& cl, const std::string& wanted) {
  constexpr uint32_t room = 64;
  std::array<void*, room> platforms{};
  std::vector<Device> devices;
  int gpus = 0;
  cl.clGetPlatformIDs(room, platforms.data(), nullptr);
  for (void* platform : platforms) {
    std::array<void*, room> ids{};
    if (platform) cl.clGetDeviceIDs(platform, OPENCL_TYPE_ALL, room, ids.data(), nullptr);
    for (void* id : ids) {
      if (!id) continue;
      const Device device{&cl, id};
      devices.insert(device.is_gpu() ? devices.begin() + gpus++ : devices.end(), device);
    }
  }
  if (devices.empty()) throw NoDevice("no OpenCL device is installed");
  std::string message = fmt::format("no OpenCL device matches '{}'", wanted);
  for (uint32_t number = 0; number < devices.size(); ++number) {
    const std::string name = devices[number].name();
    if (ingot_device_matches(wanted.c_str(), number, name.c_str())) return devices[number];
    message += fmt::format("; device {} is {}", number, name);
  }
  throw NoDevice(message);
}

int64_t at_most(uint64_t told, int64_t most) {
  return static_cast<int64_t>(std::min<uint64_t>(told, most));
}

/// A device's limit on a block holds only for its lightest kernels, so the base's is never raised.
std::vector<Setting> launch_limits(const Device& device) {
  const LaunchLimits safe;
  const auto threads = device.ask<size_t>(OPENCL_DEVICE_WORK_GROUP_SIZE);
  const auto axes = device.ask<std::array<size_t, 16>>(OPENCL_DEVICE_WORK_ITEM_SIZES);
  Setting block{"max_block", {}};
  for (size_t i = 0; i < safe.block.size(); ++i)
    block.values.push_back(at_most(axes[i], safe.block[i]));
  return {{"max_threads", {at_most(threads, safe.block_threads)}}, block};
}

/// Nothing that OpenCL tells of a device says that it is a mobile one, but its name.
const char* base_for(const std::string& name) {
  if (name.find("Adreno") != std::string::npos) return "opencl:adreno-630";
  return name.find("Mali") != std::string::npos ? "opencl:mali-g76" : "opencl";
}

Gpu::Description describe(const Device& device) {
  Gpu::Description told{.name = device.name(), .launch_limits = launch_limits(device)};
  told.base = base_for(told.name);
  told.is_gpu = device.is_gpu();
  told.compute_units = at_most(device.ask<uint32_t>(device_max_compute_units), 4096);
  told.shared_bytes = at_most(device.ask<uint64_t>(OPENCL_DEVICE_LOCAL_BYTES), 1 << 20);
  told.has_local_memory = device.ask<uint32_t>(device_local_mem_type) == local;
  told.buffer_bytes = at_most(device.ask<uint64_t>(OPENCL_DEVICE_ALLOCATION_BYTES), INT64_MAX);
  told.line_bytes = device.ask<uint32_t>(device_global_mem_cacheline_size);
  if (device.ask<uint32_t>(OPENCL_DEVICE_IMAGE_SUPPORT)) {
    told.image_side =
        static_cast<int64_t>(std::min(device.ask<size_t>(OPENCL_DEVICE_IMAGE_WIDTH),
                                      device.ask<size_t>(OPENCL_DEVICE_IMAGE_HEIGHT)));
  }
  return told;
}

class OpenCl final : public Gpu {
 public:
  explicit OpenCl(const std::string& wanted) : device_(find_device(cl_, wanted)) {
    description = describe(device_);
    context_ = make("making a context", cl_.clReleaseContext, cl_.clCreateContext, nullptr, 1,
                    &device_.id, nullptr, nullptr);
    queue_ = make("making a queue", cl_.clReleaseCommandQueue, cl_.clCreateCommandQueue,
                  context_.get(), device_.id, OPENCL_QUEUE_PROFILING);
    output_ = make("making a buffer", cl_.clReleaseMemObject, cl_.clCreateBuffer, context_.get(),
                   OPENCL_READ_WRITE, most_threads * sizeof(uint32_t), nullptr);
  }

  void set_buffer(std::span<const uint32_t> words) override {
    input_.reset();
    input_ = make("making a buffer", cl_.clReleaseMemObject, cl_.clCreateBuffer, context_.get(),
                  OPENCL_READ_ONLY | OPENCL_COPY_HOST_MEMORY, words.size_bytes(), words.data());
  }

  void set_image(std::span<const uint32_t> words, size_t side) override {
    const std::array<uint32_t, 2> format{OPENCL_RGBA, OPENCL_FLOAT};
    const opencl_image_shape shape{OPENCL_IMAGE_2D, side, side};
    input_.reset();
    input_ = make("making an image", cl_.clReleaseMemObject, cl_.clCreateImage, context_.get(),
                  OPENCL_READ_ONLY | OPENCL_COPY_HOST_MEMORY, format.data(), &shape, words.data());
  }

  double run(const Launch& launch) override {
    Handle& built = kernels_[launch.routine];
    if (!built) built = build(opencl_source(launch.routine));
    void* kernel = built.get();
    uint32_t position = 0;
    const auto pass = [&](auto value) {
      check(cl_.clSetKernelArg(kernel, position++, sizeof value, static_cast<const void*>(&value)),
            "setting an argument");
    };
    pass(input_.get());
    pass(output_.get());
    pass(launch.trips);
    pass(launch.argument);
    const size_t threads = launch.threads;
    const size_t block = std::min(threads, largest_block(kernel));
    void* event = nullptr;
    check(cl_.clEnqueueNDRangeKernel(queue_.get(), kernel, 1, nullptr, &threads, &block, 0, nullptr,
                                     &event),
          "launching a kernel");
    const Handle owner(event, cl_.clReleaseEvent);
    check(cl_.clFinish(queue_.get()), "running a kernel");
    return static_cast<double>(clock(event, OPENCL_PROFILING_END) -
                               clock(event, OPENCL_PROFILING_START));
  }

  uint32_t output(uint32_t thread) override {
    uint32_t word = 0;
    check(cl_.clEnqueueReadBuffer(queue_.get(), output_.get(), 1, thread * sizeof word, sizeof word,
                                  &word, 0, nullptr, nullptr),
          "reading a result");
    return word;
  }

 private:
  Handle build(const std::string& source) const {
    const char* text = source.c_str();
    const Handle program = make("making a program", cl_.clReleaseProgram,
                                cl_.clCreateProgramWithSource, context_.get(), 1, &text, nullptr);
    if (cl_.clBuildProgram(program.get(), 1, &device_.id, "", nullptr, nullptr) != 0) {
      std::vector<char> log(1 << 20);
      cl_.clGetProgramBuildInfo(program.get(), device_.id, OPENCL_BUILD_LOG, log.size() - 1,
                                log.data(), nullptr);
      fail("{} cannot build a kernel of the probe:\n{}", description.name, log.data());
    }
    return make("making a kernel", cl_.clReleaseKernel, cl_.clCreateKernel, program.get(), "probe");
  }

  /// A kernel that needs many registers may be allowed only small blocks.
  size_t largest_block(void* kernel) const {
    size_t allowed = 0;
    check(cl_.clGetKernelWorkGroupInfo(kernel, device_.id, OPENCL_KERNEL_WORK_GROUP_SIZE,
                                       sizeof allowed, &allowed, nullptr),
          "describing a kernel");
    return std::clamp<size_t>(std::bit_floor(allowed), 1, block_threads);
  }

  uint64_t clock(void* event, uint32_t moment) const {
    uint64_t time = 0;
    check(cl_.clGetEventProfilingInfo(event, moment, sizeof time, &time, nullptr),
          "timing a kernel");
    return time;
  }

  const opencl_api cl_ = import_opencl();
  Device device_;
  Handle context_, queue_, input_, output_;
  std::map<Routine, Handle> kernels_;
};

}  // namespace

std::unique_ptr<Gpu> open_opencl(const std::string& wanted) {
  return std::make_unique<OpenCl>(wanted);
}

}  // namespace ingot::probe
