/* The state of a stand-in for libOpenCL.so.1 that counts calls and objects, and runs no kernel. */
#pragma once

typedef struct mock_opencl {
  const char* driver_version;
  int failing_call; /* counted from 1; calls that release something never fail */
  int lacks_images;
  int refuses_binaries;

  int calls;
  int live_objects;
  int source_builds;
  int binary_builds;
} mock_opencl;
