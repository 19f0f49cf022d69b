/* Stands in for libcuda.so.1. It runs the sample program's kernels on the host, always taking the
 * last node whose predecessors are done, so that a missing edge gives a wrong result. It counts
 * live objects, insists on a current context, and can be told to fail any one call. */
#include <stdlib.h>
#include <string.h>

#include "loader/backends/cuda/cuda_driver.h"
#include "tests/loader/mock_cuda.h"

mock_cuda mock_cuda_state = {.level = 90};
static mock_cuda* const mock = &mock_cuda_state;

enum { INVALID_CONTEXT = 201, NO_BINARY_FOR_GPU = 209, UNKNOWN = 999 };
enum { MOST_NODES = 256, MOST_EDGES = 8 };

typedef struct function {
  const char* name;
  int pointers;
  int scalars;
} function;

static function functions[] = {{"k_add", 4, 0},
                               {"k_accumulate", 3, 0},
                               {"k_accumulate_trips", 3, 2},
                               {"k_set_counter", 1, 0},
                               {"k_count_down", 1, 0},
                               {"k_check", 2, 0},
                               {NULL, 0, 0}}; /* any other, which does nothing */

typedef struct node {
  const function* function; /* NULL for an event */
  int32_t* pointers[4];
  int32_t scalars[2];
  struct node* after[MOST_EDGES];
  size_t edges;
  int is_done;
} node;

typedef struct graph {
  node nodes[MOST_NODES];
  int count;
} graph;

#define FALLIBLE() \
  if (++mock->calls == mock->failing_call) return UNKNOWN
#define IN_CONTEXT() \
  FALLIBLE();        \
  if (!mock->context_depth) return INVALID_CONTEXT

static int make(void** object, size_t bytes) {
  IN_CONTEXT();
  *object = memset(malloc(bytes), 0x55, bytes);
  ++mock->live_objects;
  ++mock->allocations;
  return 0;
}

static int destroy(void* object) {
  free(object);
  --mock->live_objects;
  return 0;
}

static int answer(int* out, int value) {
  FALLIBLE();
  *out = value;
  return 0;
}

static int copy(void* to, const void* from, size_t bytes) {
  IN_CONTEXT();
  memcpy(to, from, bytes);
  return 0;
}

static int succeed(void) {
  IN_CONTEXT();
  return 0;
}

static void set_parameters(node* target, const cuda_kernel_node* parameters) {
  void** next = parameters->parameters;
  target->function = parameters->function;
  for (int i = 0; i < target->function->pointers; ++i) target->pointers[i] = *(int32_t**)*next++;
  for (int i = 0; i < target->function->scalars; ++i) target->scalars[i] = *(int32_t*)*next++;
}

static int add_node(void** out, graph* owner, void* const* after, size_t count) {
  IN_CONTEXT();
  node* added = *out = owner->nodes + owner->count++;
  memset(added, 0, sizeof *added);
  for (; added->edges < count; ++added->edges) added->after[added->edges] = after[added->edges];
  return 0;
}

static void execute(const node* ready) {
  int32_t* const* p = ready->pointers;
  const ptrdiff_t kernel = ready->function - functions;
  if (kernel == 3) *p[0] = 4;
  if (kernel == 4 && *p[0] > 0) --*p[0];
  if (kernel == 5 && !*p[0]) *p[0] = *p[1];
  for (int i = 0; kernel < 3 && i < *p[ready->function->pointers - 1]; ++i) {
    p[0][i] =
        p[1][i] + (kernel == 0 ? p[2][i] : p[0][i]) + 10 * ready->scalars[0] + ready->scalars[1];
  }
}

/* NOLINTBEGIN(misc-unused-parameters): the signatures are the driver's. */
int cuInit(unsigned flags) {
  FALLIBLE();
  return 0;
}
int cuGetErrorName(int result, const char** name) {
  *name = "CUDA_ERROR_MOCK";
  return 0;
}
int cuDriverGetVersion(int* version) { return answer(version, mock->driver_version); }
int cuDeviceGetCount(int* count) { return answer(count, 1); }
int cuDeviceGet(int* device, int number) { return answer(device, number); }
int cuCtxGetDevice(int* device) { return answer(device, 0); }
int cuDeviceGetName(char* name, int size, int device) {
  FALLIBLE();
  memcpy(name, "Mock H100", sizeof "Mock H100");
  return 0;
}
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  if (attribute == CUDA_SHARED_BYTES_OPT_IN) {
    return answer(value, mock->shared_bytes ? mock->shared_bytes : 227 << 10);
  }
  return answer(value, attribute == CUDA_CAPABILITY_MAJOR ? mock->level / 10 : mock->level % 10);
}
int cuDevicePrimaryCtxRetain(void** context, int device) {
  FALLIBLE();
  *context = mock;
  ++mock->live_objects;
  return 0;
}
int cuDevicePrimaryCtxRelease_v2(int device) { return destroy(NULL); }
int cuCtxPushCurrent_v2(void* context) {
  FALLIBLE();
  ++mock->context_depth;
  return 0;
}
int cuCtxPopCurrent_v2(void** context) {
  --mock->context_depth;
  return 0;
}
int cuModuleLoadDataEx(void** module, const void* text, unsigned count, int* keys, void** values) {
  if (memcmp(text, "\177ELF", 4) == 0) {
    ++mock->cubins_offered;
    return mock->refuses_cubins ? NO_BINARY_FOR_GPU : make(module, 1);
  }
  if (mock->driver_version) return CUDA_UNSUPPORTED_PTX_VERSION;
  ++mock->ptx_compiled;
  return strstr(text, ".entry k") ? make(module, 1) : UNKNOWN;
}
int cuModuleUnload(void* module) { return destroy(module); }
int cuModuleGetFunction(void** out, void* module, const char* name) {
  IN_CONTEXT();
  function* found = functions;
  while (found->name && strcmp(found->name, name) != 0) ++found;
  *out = found;
  return 0;
}
int cuFuncSetAttribute(void* kernel, int attribute, int value) { return succeed(); }
int cuMemAlloc_v2(cuda_address* address, size_t bytes) { return make((void**)address, bytes); }
int cuMemFree_v2(cuda_address address) { return destroy((void*)address); }
int cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
  const int result = make(memory, bytes);
  if (flags & CUDA_HOST_MEMORY_MAPPED) mock->mapped = *memory;
  return result;
}
int cuMemHostGetDevicePointer_v2(cuda_address* address, void* memory, unsigned flags) {
  *address = (uintptr_t)memory;
  return memory == mock->mapped ? succeed() : UNKNOWN;
}
int cuMemFreeHost(void* memory) { return destroy(memory); }
int cuMemcpyHtoDAsync_v2(cuda_address to, const void* from, size_t bytes, void* stream) {
  return copy((void*)to, from, bytes);
}
int cuMemcpyDtoHAsync_v2(void* to, cuda_address from, size_t bytes, void* stream) {
  return copy(to, (void*)from, bytes);
}
int cuMemsetD8Async(cuda_address to, unsigned char value, size_t count, void* stream) {
  IN_CONTEXT();
  memset((void*)to, value, count);
  return 0;
}
int cuMemsetD32Async(cuda_address to, unsigned value, size_t count, void* stream) {
  return count == 1 ? copy((void*)to, &value, sizeof value) : UNKNOWN;
}
int cuStreamCreate(void** stream, unsigned flags) { return make(stream, 1); }
int cuStreamDestroy_v2(void* stream) { return destroy(stream); }
int cuStreamSynchronize(void* stream) {
  ++mock->waits;
  return succeed();
}
int cuEventCreate(void** event, unsigned flags) { return make(event, 1); }
int cuEventDestroy_v2(void* event) { return destroy(event); }
int cuEventElapsedTime(float* milliseconds, void* start, void* end) {
  *milliseconds = 1;
  return succeed();
}
int cuLaunchKernel(void* kernel, unsigned x, unsigned y, unsigned z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream,
                   void** parameters, void** extra) {
  IN_CONTEXT();
  const cuda_kernel_node described = {.function = kernel, .parameters = parameters};
  node alone = {0};
  set_parameters(&alone, &described);
  execute(&alone);
  return 0;
}
int cuGraphCreate(void** out, unsigned flags) {
  const int result = make(out, sizeof(graph));
  if (!result) ((graph*)*out)->count = 0;
  return result;
}
int cuGraphDestroy(void* owner) { return destroy(owner); }
int cuGraphAddKernelNode(void** out, void* owner, void* const* after, size_t count,
                         const cuda_kernel_node* parameters) {
  const int result = add_node(out, owner, after, count);
  if (!result) set_parameters(*out, parameters);
  return result;
}
int cuGraphAddEventRecordNode(void** out, void* owner, void* const* after, size_t count,
                              void* event) {
  return add_node(out, owner, after, count);
}
int cuGraphAddDependencies_v2(void* owner, void* const* from, void* const* to,
                              const cuda_edge* edges, size_t count) {
  IN_CONTEXT();
  node* later = *to;
  later->after[later->edges++] = *from;
  mock->programmatic_edges += edges && edges->type == CUDA_EDGE_PROGRAMMATIC;
  return 0;
}
int cuGraphInstantiateWithFlags(void** executable, void* owner, unsigned long long flags) {
  const int result = make(executable, sizeof owner);
  if (!result) *(void**)*executable = owner;
  return result;
}
int cuGraphUpload(void* executable, void* stream) { return succeed(); }
int cuGraphExecKernelNodeSetParams(void* executable, void* target,
                                   const cuda_kernel_node* parameters) {
  IN_CONTEXT();
  set_parameters(target, parameters);
  ++mock->node_updates;
  return 0;
}
int cuGraphExecDestroy(void* executable) { return destroy(executable); }
int cuGraphLaunch(void* executable, void* stream) {
  IN_CONTEXT();
  graph* owner = *(graph**)executable;
  mock->last_stream = stream;
  for (int i = 0; i < owner->count; ++i) owner->nodes[i].is_done = 0;
  for (int i = owner->count - 1; i >= 0; --i) {
    node* next = owner->nodes + i;
    int is_ready = !next->is_done;
    for (size_t k = 0; k < next->edges; ++k) is_ready &= next->after[k]->is_done;
    if (!is_ready) continue;
    if (next->function) execute(next);
    next->is_done = 1;
    i = owner->count;
  }
  return 0;
}
/* NOLINTEND(misc-unused-parameters) */
