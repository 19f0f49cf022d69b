// The least of OpenCL and CUDA that runs a kernel. What they allocate lasts until the tests end.
#include <source_location>

#include "aot/tools/probe/driver.h"
#include "ir/error.h"
#include "tests/emitters/device.h"

namespace ingot::test {
namespace {

template <class Api>
std::optional<Api> find_driver(Api (*import)()) {
  try {
    return import();
  } catch (const probe::NoDevice&) {
    return std::nullopt;
  }
}

void check(int status, std::source_location place = std::source_location::current()) {
  if (status != 0) bug("the driver gave {} at line {}", status, place.line());
}

/// For OpenCL's functions whose last argument receives the status.
template <class Create, class... Arguments>
void* make(Create create, Arguments... arguments) {
  int32_t status = 0;
  void* made = create(arguments..., &status);
  check(status);
  return made;
}

}  // namespace

Device load_on_opencl(const std::vector<Kernel>& kernels, const Code& code) {
  const std::optional<opencl_api> driver = find_driver(probe::import_opencl);
  if (!driver) return {};
  const opencl_api cl = *driver;
  void* platform = nullptr;
  void* device = nullptr;
  if (cl.clGetPlatformIDs(1, &platform, nullptr) != 0 ||
      cl.clGetDeviceIDs(platform, OPENCL_TYPE_ALL, 1, &device, nullptr) != 0) {
    return {};
  }
  void* context = make(cl.clCreateContext, nullptr, 1, &device, nullptr, nullptr);
  void* queue = make(cl.clCreateCommandQueue, context, device, 0);
  const char* source = code.bytes.c_str();
  void* program = make(cl.clCreateProgramWithSource, context, 1, &source, nullptr);
  check(cl.clBuildProgram(program, 1, &device, "-cl-fp32-correctly-rounded-divide-sqrt", nullptr,
                          nullptr));

  return [=](int number, std::vector<Bytes>& buffers) {
    const Kernel& kernel = kernels.at(number);
    void* entry = make(cl.clCreateKernel, program, kernel.name.c_str());
    int position = 0;
    const auto pass = [&](auto value) {
      check(cl.clSetKernelArg(entry, position++, sizeof value, static_cast<const void*>(&value)));
    };
    constexpr size_t offset = 128;
    std::vector<void*> memories;
    for (Bytes buffer : buffers) {
      buffer.insert(buffer.begin(), offset, std::byte{0xff});
      memories.push_back(
          make(cl.clCreateBuffer, context, OPENCL_COPY_HOST_MEMORY, buffer.size(), buffer.data()));
      pass(memories.back());
      pass(uint64_t{offset});
    }
    if (kernel.counters > 0) pass(counter_value);
    std::array<size_t, 3> block{};
    std::array<size_t, 3> global{};
    for (size_t axis = 0; axis < block.size(); ++axis) {
      block[axis] = kernel.block[axis];
      global[axis] = kernel.grid[axis] * kernel.block[axis];
    }
    check(cl.clEnqueueNDRangeKernel(queue, entry, 3, nullptr, global.data(), block.data(), 0,
                                    nullptr, nullptr));
    for (size_t i = 0; i < buffers.size(); ++i) {
      check(cl.clEnqueueReadBuffer(queue, memories[i], 1, offset, buffers[i].size(),
                                   buffers[i].data(), 0, nullptr, nullptr));
    }
  };
}

Device load_on_cuda(const std::vector<Kernel>& kernels, const Code& code) {
  const std::optional<cuda_api> driver = find_driver(probe::import_cuda);
  if (!driver || driver->cuInit(0) != 0) return {};
  const cuda_api cu = *driver;
  void* context = nullptr;
  void* module = nullptr;
  check(cu.cuDevicePrimaryCtxRetain(&context, 0));
  check(cu.cuCtxPushCurrent_v2(context));
  check(cu.cuModuleLoadDataEx(&module, code.bytes.c_str(), 0, nullptr, nullptr));

  return [=](int number, std::vector<Bytes>& buffers) {
    const Kernel& kernel = kernels.at(number);
    void* entry = nullptr;
    check(cu.cuModuleGetFunction(&entry, module, kernel.name.c_str()));
    std::vector<cuda_address> memories(buffers.size());
    std::vector<void*> arguments;
    for (size_t i = 0; i < buffers.size(); ++i) {
      check(cu.cuMemAlloc_v2(&memories[i], buffers[i].size()));
      check(cu.cuMemcpyHtoDAsync_v2(memories[i], buffers[i].data(), buffers[i].size(), nullptr));
      arguments.push_back(&memories[i]);
    }
    auto counter = counter_value;
    arguments.push_back(&counter);
    check(cu.cuLaunchKernel(entry, kernel.grid[0], kernel.grid[1], kernel.grid[2], kernel.block[0],
                            kernel.block[1], kernel.block[2], kernel.shared_bytes, nullptr,
                            arguments.data(), nullptr));
    for (size_t i = 0; i < buffers.size(); ++i) {
      check(cu.cuMemcpyDtoHAsync_v2(buffers[i].data(), memories[i], buffers[i].size(), nullptr));
    }
    check(cu.cuStreamSynchronize(nullptr));
  };
}

}  // namespace ingot::test
