/* Built as libcuda.so.1 on top of the real driver, this shows its first GPU as two devices, each
 * with a context of its own. All other functions are the real driver's. */
#include <dlfcn.h>
#include <stdio.h>

static void* contexts[2];

#define REAL(name, ...) \
  ((int (*)(__VA_ARGS__))dlsym(dlopen("libreal_cuda.so", RTLD_NOW | RTLD_NOLOAD), #name))

int cuDeviceGetCount(int* count) {
  *count = 2;
  return 0;
}

int cuDeviceGet(int* device, int number) {
  *device = number;
  return 0;
}

int cuDeviceGetName(char* name, int size, int device) {
  return snprintf(name, size, "half %d", device) < 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  (void)device;
  return REAL(cuDeviceGetAttribute, int*, int, int)(value, attribute, 0);
}

int cuDevicePrimaryCtxRetain(void** context, int device) {
  const int result = REAL(cuCtxCreate_v2, void**, unsigned, int)(contexts + device, 0, 0);
  fprintf(stderr, "context %p\n", contexts[device]);
  return result ? result : REAL(cuCtxPopCurrent_v2, void**)(context);
}

int cuDevicePrimaryCtxRelease_v2(int device) {
  return REAL(cuCtxDestroy_v2, void*)(contexts[device]);
}
