// The least of OpenCL and CUDA that runs a kernel. What they allocate lasts until the tests end.
#include <dlfcn.h>

#include "ir/error.h"
#include "tests/emitters/device.h"

namespace ingot::test {
namespace {

using Handle = void*;

struct Driver {
  void* library;

  template <class Result, class... Arguments>
  Result call(const char* name, Arguments... arguments) const {
    return reinterpret_cast<Result (*)(Arguments...)>(dlsym(library, name))(arguments...);
  }

  template <class... Arguments>
  void check(const char* name, Arguments... arguments) const {
    if (const int status = call<int>(name, arguments...)) bug("{} gave {}", name, status);
  }

  /// For OpenCL's functions whose last argument receives the status.
  template <class... Arguments>
  Handle create(const char* name, Arguments... arguments) const {
    int status = 0;
    Handle made = call<Handle>(name, arguments..., &status);
    if (status != 0) bug("{} gave {}", name, status);
    return made;
  }
};

constexpr uint64_t cl_any_device = 0xffffffff;
constexpr uint64_t cl_copy_host_memory = 1 << 5;

}  // namespace

Device load_on_opencl(const std::vector<Kernel>& kernels, const Code& code) {
  const Driver cl{dlopen("libOpenCL.so.1", RTLD_NOW)};
  Handle platform = nullptr;
  Handle device = nullptr;
  if (cl.library == nullptr || cl.call<int>("clGetPlatformIDs", 1, &platform, nullptr) != 0 ||
      cl.call<int>("clGetDeviceIDs", platform, cl_any_device, 1, &device, nullptr) != 0) {
    return {};
  }
  Handle context = cl.create("clCreateContext", nullptr, 1, &device, nullptr, nullptr);
  Handle queue = cl.create("clCreateCommandQueue", context, device, uint64_t{0});
  const char* source = code.bytes.c_str();
  Handle program = cl.create("clCreateProgramWithSource", context, 1, &source, nullptr);
  cl.check("clBuildProgram", program, 1, &device, "-cl-fp32-correctly-rounded-divide-sqrt", nullptr,
           nullptr);

  return [=](int number, std::vector<Bytes>& buffers) {
    const Kernel& kernel = kernels.at(number);
    Handle entry = cl.create("clCreateKernel", program, kernel.name.c_str());
    int position = 0;
    const auto pass = [&](auto value) {
      cl.check("clSetKernelArg", entry, position++, sizeof value, &value);
    };
    constexpr size_t offset = 128;
    std::vector<Handle> memories;
    for (Bytes buffer : buffers) {
      buffer.insert(buffer.begin(), offset, std::byte{0xff});
      memories.push_back(
          cl.create("clCreateBuffer", context, cl_copy_host_memory, buffer.size(), buffer.data()));
      pass(memories.back());
      pass(uint64_t{offset});
    }
    if (kernel.counters > 0) pass(counter_value);
    std::array<int64_t, 3> global = kernel.grid;
    for (size_t axis = 0; axis < global.size(); ++axis) global[axis] *= kernel.block[axis];
    cl.check("clEnqueueNDRangeKernel", queue, entry, 3, nullptr, global.data(), kernel.block.data(),
             0, nullptr, nullptr);
    for (size_t i = 0; i < buffers.size(); ++i) {
      cl.check("clEnqueueReadBuffer", queue, memories[i], 1, offset, buffers[i].size(),
               buffers[i].data(), 0, nullptr, nullptr);
    }
  };
}

Device load_on_cuda(const std::vector<Kernel>& kernels, const Code& code) {
  const Driver cuda{dlopen("libcuda.so.1", RTLD_NOW)};
  if (cuda.library == nullptr || cuda.call<int>("cuInit", 0) != 0) return {};
  Handle context = nullptr;
  Handle module = nullptr;
  cuda.check("cuDevicePrimaryCtxRetain", &context, 0);
  cuda.check("cuCtxSetCurrent", context);
  cuda.check("cuModuleLoadData", &module, code.bytes.c_str());

  return [=](int number, std::vector<Bytes>& buffers) {
    const Kernel& kernel = kernels.at(number);
    Handle entry = nullptr;
    cuda.check("cuModuleGetFunction", &entry, module, kernel.name.c_str());
    std::vector<uint64_t> memories(buffers.size());
    std::vector<const void*> arguments;
    for (size_t i = 0; i < buffers.size(); ++i) {
      cuda.check("cuMemAlloc_v2", &memories[i], buffers[i].size());
      cuda.check("cuMemcpyHtoD_v2", memories[i], buffers[i].data(), buffers[i].size());
      arguments.push_back(&memories[i]);
    }
    arguments.push_back(&counter_value);
    const auto narrow = [](int64_t value) { return static_cast<unsigned>(value); };
    cuda.check("cuLaunchKernel", entry, narrow(kernel.grid[0]), narrow(kernel.grid[1]),
               narrow(kernel.grid[2]), narrow(kernel.block[0]), narrow(kernel.block[1]),
               narrow(kernel.block[2]), narrow(kernel.shared_bytes), nullptr, arguments.data(),
               nullptr);
    for (size_t i = 0; i < buffers.size(); ++i) {
      cuda.check("cuMemcpyDtoH_v2", buffers[i].data(), memories[i], buffers[i].size());
    }
  };
}

}  // namespace ingot::test
