/* The part of the CUDA driver's interface that the loader uses, so that it builds without CUDA's
 * headers. Each function is named by the exact symbol whose signature is given. */
#ifndef INGOT_CUDA_DRIVER_H
#define INGOT_CUDA_DRIVER_H

#include <stddef.h>
#include <stdint.h>

typedef uint64_t cuda_address;

enum {
  CUDA_OUT_OF_MEMORY = 2,
  CUDA_UNSUPPORTED_PTX_VERSION = 222,
  CUDA_HOST_MEMORY_MAPPED = 2,
  CUDA_CAPABILITY_MAJOR = 75,
  CUDA_CAPABILITY_MINOR = 76,
  CUDA_SHARED_BYTES_OPT_IN = 97,
  CUDA_MAX_DYNAMIC_SHARED_BYTES = 8,
  CUDA_SHARED_MEMORY_PERCENT = 9,
  CUDA_JIT_ERROR_LOG = 5,
  CUDA_JIT_ERROR_LOG_BYTES = 6,
  CUDA_PORT_PROGRAMMATIC = 1,
  CUDA_EDGE_PROGRAMMATIC = 1
};

/* CUDA_KERNEL_NODE_PARAMS_v1 */
typedef struct cuda_kernel_node {
  void* function;
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  void** parameters;
  void** extra;
} cuda_kernel_node;

/* CUgraphEdgeData */
typedef struct cuda_edge {
  unsigned char from_port;
  unsigned char to_port;
  unsigned char type;
  unsigned char reserved[5];
} cuda_edge;

/* Every one returns a CUresult, which is zero for success. The last is optional. */
#define CUDA_FUNCTIONS(X)                                                                        \
  X(cuInit, unsigned)                                                                            \
  X(cuDriverGetVersion, int*)                                                                    \
  X(cuGetErrorName, int, const char**)                                                           \
  X(cuDeviceGetCount, int*)                                                                      \
  X(cuDeviceGet, int*, int)                                                                      \
  X(cuDeviceGetName, char*, int, int)                                                            \
  X(cuDeviceGetAttribute, int*, int, int)                                                        \
  X(cuDevicePrimaryCtxRetain, void**, int)                                                       \
  X(cuDevicePrimaryCtxRelease_v2, int)                                                           \
  X(cuCtxPushCurrent_v2, void*)                                                                  \
  X(cuCtxPopCurrent_v2, void**)                                                                  \
  X(cuCtxGetDevice, int*)                                                                        \
  X(cuModuleLoadDataEx, void**, const void*, unsigned, int*, void**)                             \
  X(cuModuleUnload, void*)                                                                       \
  X(cuModuleGetFunction, void**, void*, const char*)                                             \
  X(cuFuncSetAttribute, void*, int, int)                                                         \
  X(cuMemAlloc_v2, cuda_address*, size_t)                                                        \
  X(cuMemFree_v2, cuda_address)                                                                  \
  X(cuMemHostAlloc, void**, size_t, unsigned)                                                    \
  X(cuMemHostGetDevicePointer_v2, cuda_address*, void*, unsigned)                                \
  X(cuMemFreeHost, void*)                                                                        \
  X(cuMemcpyHtoDAsync_v2, cuda_address, const void*, size_t, void*)                              \
  X(cuMemcpyDtoHAsync_v2, void*, cuda_address, size_t, void*)                                    \
  X(cuMemsetD8Async, cuda_address, unsigned char, size_t, void*)                                 \
  X(cuMemsetD32Async, cuda_address, unsigned, size_t, void*)                                     \
  X(cuStreamCreate, void**, unsigned)                                                            \
  X(cuStreamDestroy_v2, void*)                                                                   \
  X(cuStreamSynchronize, void*)                                                                  \
  X(cuEventCreate, void**, unsigned)                                                             \
  X(cuEventDestroy_v2, void*)                                                                    \
  X(cuEventElapsedTime, float*, void*, void*)                                                    \
  X(cuLaunchKernel, void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    void*, void**, void**)                                                                       \
  X(cuGraphCreate, void**, unsigned)                                                             \
  X(cuGraphDestroy, void*)                                                                       \
  X(cuGraphAddKernelNode, void**, void*, void* const*, size_t, const cuda_kernel_node*)          \
  X(cuGraphAddEventRecordNode, void**, void*, void* const*, size_t, void*)                       \
  X(cuGraphInstantiateWithFlags, void**, void*, unsigned long long)                              \
  X(cuGraphUpload, void*, void*)                                                                 \
  X(cuGraphExecKernelNodeSetParams, void*, void*, const cuda_kernel_node*)                       \
  X(cuGraphExecDestroy, void*)                                                                   \
  X(cuGraphLaunch, void*, void*)                                                                 \
  X(cuGraphAddDependencies_v2, void*, void* const*, void* const*, const cuda_edge*, size_t)

typedef struct cuda_api {
#define CUDA_MEMBER(name, ...) int (*name)(__VA_ARGS__);
  CUDA_FUNCTIONS(CUDA_MEMBER)
#undef CUDA_MEMBER
} cuda_api;

#endif
