#include "tests/loader/mock_opencl.h"

#include <stdlib.h>
#include <string.h>

#include "loader/backends/opencl/opencl_driver.h"

mock_opencl mock_opencl_state;

enum { OUT_OF_RESOURCES = -5, INVALID_BINARY = -42 };

static char platform, device;
static const char binary[] = "a binary";

static int32_t step(void) {
  return ++mock_opencl_state.calls == mock_opencl_state.failing_call ? OUT_OF_RESOURCES : 0;
}

static void* make(int32_t* result) {
  *result = step();
  if (*result) return NULL;
  ++mock_opencl_state.live_objects;
  return malloc(1);
}

static int32_t release(void* object) {
  --mock_opencl_state.live_objects;
  free(object);
  return 0;
}

static int32_t answer(void* to, const void* from, size_t bytes) {
  const int32_t result = step();
  if (!result) memcpy(to, from, bytes);
  return result;
}

static uint64_t limit(uint32_t query) {
  if (query == mock_opencl_state.limited_query) return mock_opencl_state.limit;
  return query == OPENCL_KERNEL_LOCAL_BYTES ? 0 : 1 << 20;
}

/* NOLINTBEGIN(misc-unused-parameters): the signatures are the driver's. */

int32_t clGetPlatformIDs(uint32_t room, void** platforms, uint32_t* count) {
  *platforms = &platform;
  *count = 1;
  return step();
}

int32_t clGetDeviceIDs(void* owner, uint64_t type, uint32_t room, void** devices, uint32_t* count) {
  *devices = &device;
  *count = 1;
  return step();
}

int32_t clGetDeviceInfo(void* which, uint32_t query, size_t room, void* to, size_t* size) {
  const uint32_t has_images = !mock_opencl_state.lacks_images;
  if (query == OPENCL_DEVICE_IMAGE_SUPPORT) return answer(to, &has_images, sizeof has_images);
  if (query == OPENCL_DEVICE_WORK_ITEM_SIZES) {
    const size_t sides[] = {limit(query), limit(query), limit(query)};
    return answer(to, sides, sizeof sides);
  }
  const uint64_t number = query == OPENCL_DEVICE_TYPE ? OPENCL_TYPE_GPU : limit(query);
  if (room == sizeof number) return answer(to, &number, sizeof number);
  const char* text = query == OPENCL_DRIVER_VERSION ? mock_opencl_state.driver_version : "Mock GPU";
  return answer(to, text, strlen(text) + 1);
}

int32_t clGetKernelWorkGroupInfo(void* kernel, void* which, uint32_t query, size_t room, void* to,
                                 size_t* size) {
  const uint64_t number = limit(query);
  return answer(to, &number, sizeof number);
}

/* The device is the second of its context's. */
int32_t clGetProgramInfo(void* program, uint32_t query, size_t room, void* to, size_t* size) {
  void* const devices[] = {&platform, &device};
  const size_t sizes[] = {0, sizeof binary};
  if (query == OPENCL_PROGRAM_DEVICES) return answer(to, (const void*)devices, sizeof devices);
  if (query == OPENCL_PROGRAM_BINARY_SIZES) return answer(to, sizes, sizeof sizes);
  return answer(((void**)to)[1], binary, sizeof binary);
}

void* clCreateProgramWithSource(void* context, uint32_t count, const char** source,
                                const size_t* sizes, int32_t* result) {
  ++mock_opencl_state.source_builds;
  return make(result);
}

void* clCreateProgramWithBinary(void* context, uint32_t count, void* const* devices,
                                const size_t* sizes, const uint8_t** binaries, int32_t* statuses,
                                int32_t* result) {
  /* Real drivers do not all survive a damaged binary. */
  if (*sizes != sizeof binary || memcmp(*binaries, binary, sizeof binary) != 0) abort();
  ++mock_opencl_state.binary_builds;
  *result = INVALID_BINARY;
  return mock_opencl_state.refuses_binaries ? NULL : make(result);
}

void* clCreateContext(const intptr_t* properties, uint32_t count, void* const* devices,
                      void* callback, void* user, int32_t* result) {
  return make(result);
}

void* clCreateCommandQueue(void* context, void* which, uint64_t properties, int32_t* result) {
  return make(result);
}

void* clCreateBuffer(void* context, uint64_t flags, size_t bytes, const void* from,
                     int32_t* result) {
  return make(result);
}

void* clCreateImage(void* context, uint64_t flags, const uint32_t* format,
                    const opencl_image_shape* shape, const void* rows, int32_t* result) {
  return make(result);
}

void* clCreateKernel(void* program, const char* name, int32_t* result) { return make(result); }

#define RELEASES(name) \
  int32_t name(void* object) { return release(object); }

RELEASES(clReleaseContext)
RELEASES(clReleaseCommandQueue)
RELEASES(clReleaseProgram)
RELEASES(clReleaseKernel)
RELEASES(clReleaseMemObject)
RELEASES(clReleaseEvent)

/* These only succeed or fail, so they ignore all arguments after the first. */
#define COUNTS(name) \
  int32_t name(void* object) { return step(); }

COUNTS(clGetContextInfo)
COUNTS(clRetainContext)
COUNTS(clGetCommandQueueInfo)
COUNTS(clRetainCommandQueue)
COUNTS(clBuildProgram)
COUNTS(clGetProgramBuildInfo)
COUNTS(clSetKernelArg)
COUNTS(clEnqueueWriteBuffer)
COUNTS(clEnqueueReadBuffer)
COUNTS(clEnqueueFillBuffer)
COUNTS(clEnqueueFillImage)
COUNTS(clEnqueueNDRangeKernel)
COUNTS(clGetEventProfilingInfo)
COUNTS(clFlush)
COUNTS(clFinish)

/* NOLINTEND(misc-unused-parameters) */
