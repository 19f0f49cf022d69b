/* The state of a stand-in for libOpenCL.so.1 that counts calls and objects, and runs no kernel. */
#pragma once

#include <stdint.h>

typedef struct mock_opencl {
  const char* driver_version;
  int failing_call; /* counted from 1; calls that release something never fail */
  int lacks_images;
  int refuses_binaries;
  uint32_t limited_query; /* of the device or of a kernel; all other limits are ample */
  uint64_t limit;

  int calls;
  int live_objects;
  int source_builds;
  int binary_builds;
} mock_opencl;
