/* The part of OpenCL 1.2 that the loader uses, so that it builds without OpenCL's headers. */
#ifndef INGOT_OPENCL_DRIVER_H
#define INGOT_OPENCL_DRIVER_H

#include <stddef.h>
#include <stdint.h>

enum {
  OPENCL_ALLOCATION_FAILURE = -4,
  OPENCL_OUT_OF_HOST_MEMORY = -6,
  OPENCL_TYPE_GPU = 4,
  OPENCL_DEVICE_TYPE = 0x1000,
  OPENCL_DEVICE_WORK_GROUP_SIZE = 0x1004,
  OPENCL_DEVICE_WORK_ITEM_SIZES = 0x1005,
  OPENCL_DEVICE_ALLOCATION_BYTES = 0x1010,
  OPENCL_DEVICE_IMAGE_WIDTH = 0x1011,
  OPENCL_DEVICE_IMAGE_HEIGHT = 0x1012,
  OPENCL_DEVICE_IMAGE_SUPPORT = 0x1016,
  OPENCL_DEVICE_SINGLE_FP_CONFIG = 0x101b,
  OPENCL_DEVICE_LOCAL_BYTES = 0x1023,
  OPENCL_DEVICE_NAME = 0x102b,
  OPENCL_DRIVER_VERSION = 0x102d,
  OPENCL_DEVICE_VERSION = 0x102f,
  OPENCL_FP_EXACT_DIVIDE = 1 << 7,
  OPENCL_CONTEXT_DEVICES = 0x1081,
  OPENCL_QUEUE_CONTEXT = 0x1090,
  OPENCL_QUEUE_PROPERTIES = 0x1093,
  OPENCL_QUEUE_OUT_OF_ORDER = 1,
  OPENCL_QUEUE_PROFILING = 2,
  OPENCL_READ_WRITE = 1,
  OPENCL_READ_ONLY = 4,
  OPENCL_COPY_HOST_MEMORY = 32,
  OPENCL_RGBA = 0x10b5,
  OPENCL_HALF = 0x10dd,
  OPENCL_FLOAT = 0x10de,
  OPENCL_IMAGE_2D = 0x10f1,
  OPENCL_PROGRAM_DEVICES = 0x1163,
  OPENCL_PROGRAM_BINARY_SIZES = 0x1165,
  OPENCL_PROGRAM_BINARIES = 0x1166,
  OPENCL_BUILD_LOG = 0x1183,
  OPENCL_KERNEL_WORK_GROUP_SIZE = 0x11b0,
  OPENCL_KERNEL_LOCAL_BYTES = 0x11b2,
  OPENCL_PROFILING_START = 0x1282,
  OPENCL_PROFILING_END = 0x1283
};

#define OPENCL_TYPE_ALL 0xffffffffu

/* cl_image_desc */
typedef struct opencl_image_shape {
  uint32_t type;
  size_t width, height, depth, array_size, row_pitch, slice_pitch;
  uint32_t mip_levels, samples;
  void* buffer;
} opencl_image_shape;

/* The last three parameters of every enqueueing function: events to wait for, and its own. */
#define OPENCL_EVENTS uint32_t, void* const*, void**

#define OPENCL_FUNCTIONS(X)                                                                     \
  X(int32_t, clGetPlatformIDs, uint32_t, void**, uint32_t*)                                     \
  X(int32_t, clGetDeviceIDs, void*, uint64_t, uint32_t, void**, uint32_t*)                      \
  X(int32_t, clGetDeviceInfo, void*, uint32_t, size_t, void*, size_t*)                          \
  X(void*, clCreateContext, const intptr_t*, uint32_t, void* const*, void*, void*, int32_t*)    \
  X(int32_t, clGetContextInfo, void*, uint32_t, size_t, void*, size_t*)                         \
  X(int32_t, clRetainContext, void*)                                                            \
  X(int32_t, clReleaseContext, void*)                                                           \
  X(void*, clCreateCommandQueue, void*, void*, uint64_t, int32_t*)                              \
  X(int32_t, clGetCommandQueueInfo, void*, uint32_t, size_t, void*, size_t*)                    \
  X(int32_t, clRetainCommandQueue, void*)                                                       \
  X(int32_t, clReleaseCommandQueue, void*)                                                      \
  X(void*, clCreateProgramWithSource, void*, uint32_t, const char**, const size_t*, int32_t*)   \
  X(void*, clCreateProgramWithBinary, void*, uint32_t, void* const*, const size_t*,             \
    const uint8_t**, int32_t*, int32_t*)                                                        \
  X(int32_t, clGetProgramInfo, void*, uint32_t, size_t, void*, size_t*)                         \
  X(int32_t, clBuildProgram, void*, uint32_t, void* const*, const char*, void*, void*)          \
  X(int32_t, clGetProgramBuildInfo, void*, void*, uint32_t, size_t, void*, size_t*)             \
  X(int32_t, clReleaseProgram, void*)                                                           \
  X(void*, clCreateKernel, void*, const char*, int32_t*)                                        \
  X(int32_t, clGetKernelWorkGroupInfo, void*, void*, uint32_t, size_t, void*, size_t*)          \
  X(int32_t, clSetKernelArg, void*, uint32_t, size_t, const void*)                              \
  X(int32_t, clReleaseKernel, void*)                                                            \
  X(void*, clCreateBuffer, void*, uint64_t, size_t, const void*, int32_t*)                      \
  X(void*, clCreateImage, void*, uint64_t, const uint32_t*, const opencl_image_shape*,          \
    const void*, int32_t*)                                                                      \
  X(int32_t, clReleaseMemObject, void*)                                                         \
  X(int32_t, clEnqueueWriteBuffer, void*, void*, uint32_t, size_t, size_t, const void*,         \
    OPENCL_EVENTS)                                                                              \
  X(int32_t, clEnqueueReadBuffer, void*, void*, uint32_t, size_t, size_t, void*, OPENCL_EVENTS) \
  X(int32_t, clEnqueueFillBuffer, void*, void*, const void*, size_t, size_t, size_t,            \
    OPENCL_EVENTS)                                                                              \
  X(int32_t, clEnqueueFillImage, void*, void*, const void*, const size_t*, const size_t*,       \
    OPENCL_EVENTS)                                                                              \
  X(int32_t, clEnqueueNDRangeKernel, void*, void*, uint32_t, const size_t*, const size_t*,      \
    const size_t*, OPENCL_EVENTS)                                                               \
  X(int32_t, clGetEventProfilingInfo, void*, uint32_t, size_t, void*, size_t*)                  \
  X(int32_t, clReleaseEvent, void*)                                                             \
  X(int32_t, clFlush, void*)                                                                    \
  X(int32_t, clFinish, void*)

typedef struct opencl_api {
#define OPENCL_MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
  OPENCL_FUNCTIONS(OPENCL_MEMBER)
#undef OPENCL_MEMBER
} opencl_api;

#endif
