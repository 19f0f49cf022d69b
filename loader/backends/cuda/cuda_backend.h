/* What the parts of the CUDA back end share: cuda.c holds models, memory and runs, cuda_device.c
 * chooses the device, and cuda_graph.c turns a plan into a graph. Nothing here is public. */
#ifndef INGOT_CUDA_BACKEND_H
#define INGOT_CUDA_BACKEND_H

#include "loader/backends/backend.h"
#include "loader/backends/cuda/cuda_driver.h"

typedef struct cuda_model {
  cuda_api api;
  int device;
  uint32_t level; /* its compute capability */
  int holds_primary_context;
  void* cubin; /* decompressed, if it had to be */
  void* module;
  void** functions; /* one a kernel */
  cuda_address constants[INGOT_MAX_VARIANT_SECTIONS];
} cuda_model;

/* An input or output, and where the graph expects it. */
typedef struct cuda_binding {
  size_t staging; /* its offset in both staging buffers */
  cuda_address address;
  int has_moved; /* since the graph's nodes were last updated */
} cuda_binding;

typedef struct cuda_node {
  const ingot_format_command* launch;
  int32_t trips[INGOT_MAX_REPEAT_DEPTH];
  void* handle;
  void* event; /* recorded after it, when profiling */
  int has_successor;
} cuda_node;

/* One entry point. A plan that is empty, or too long to unroll, has no graph and no nodes. */
typedef struct cuda_graph {
  void* graph;
  void* executable;
  void* start_event;
  cuda_node* nodes;
  size_t node_count;
  uint32_t input_count;
  uint32_t binding_count;
  cuda_binding* bindings; /* inputs, then outputs */
} cuda_graph;

typedef struct cuda_context {
  int owns_stream;
  cuda_address arena; /* the one allocation, which also holds the next three */
  cuda_address state;
  cuda_address dimensions;
  cuda_address staging;
  size_t arena_bytes;
  uint8_t* pinned;
  /* Null without checks. It is mapped host memory, so that reading it after a wait needs no copy.
   */
  uint32_t* status_word;
  cuda_address status_address;
  int32_t uploaded[INGOT_MAX_DIMENSIONS];
  cuda_graph* graphs;
  int flag_result; /* of the last failed read of a flag in this run */
} cuda_context;

ingot_status ingot_cuda_check(const cuda_api* api, int result, const char* function,
                              ingot_error* error);

/* Calls the driver, and returns from the caller if that fails. Needs `api` and `error` in scope. */
#define CUDA_TRY(function, ...)                                              \
  do {                                                                       \
    const ingot_status failure =                                             \
        ingot_cuda_check(api, api->function(__VA_ARGS__), #function, error); \
    if (failure) return failure;                                             \
  } while (0)

/* Make the model's CUDA context current, and restore the caller's. The second returns `status`. */
ingot_status ingot_cuda_enter(const ingot_model* model, ingot_error* error);
ingot_status ingot_cuda_leave(const ingot_model* model, ingot_status status);

/* Evaluates `work`, a status, with the model's context current. */
#define CUDA_WITHIN(model, work) \
  (ingot_cuda_enter(model, error) ? INGOT_ERROR_DRIVER : ingot_cuda_leave(model, work))

/* Opens the driver, and gives the model a device that can run its variant, and a CUDA context. */
ingot_status ingot_cuda_find_device(ingot_model* model, const ingot_options* options,
                                    ingot_error* error);
/* For a driver that does not know the version of the variant's PTX: says which one would. */
ingot_status ingot_cuda_refuse_ptx_version(const ingot_model* model, ingot_error* error);

/* All of these need the model's CUDA context to be current. */
ingot_status ingot_cuda_build_graph(const ingot_context* context, uint32_t entry, cuda_graph* graph,
                                    ingot_error* error);
/* Updates the nodes that use a binding that has moved. */
ingot_status ingot_cuda_rebind(const ingot_context* context, cuda_graph* graph, ingot_error* error);
/* Launches a plan that has no graph, kernel by kernel. Long repeats wait for their flags. */
ingot_status ingot_cuda_launch_each(const ingot_call* call, const cuda_graph* graph,
                                    ingot_error* error);
/* Adds the times of a finished run to the context's profile. */
ingot_status ingot_cuda_add_times(const ingot_context* context, const cuda_graph* graph,
                                  ingot_error* error);
void ingot_cuda_destroy_graph(const cuda_api* api, cuda_graph* graph);

#endif
