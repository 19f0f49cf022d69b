/* What the optional files share with each other. Nothing here is public.
 *
 * Define INGOT_NO_THREADS, INGOT_NO_CUDA or INGOT_NO_OPENCL to build without that file.
 */
#ifndef INGOT_HOST_H
#define INGOT_HOST_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What a loaded model holds of the operating system's. */
typedef struct ingot_host {
  void* file;
  size_t file_bytes;
  void* copies[INGOT_MAX_VARIANT_SECTIONS]; /* of sections that cannot be used where they lie */
  size_t copy_bytes[INGOT_MAX_VARIANT_SECTIONS];
  char device[256];
  ingot_error skipped;
} ingot_host;

uint64_t ingot_nanoseconds(void);

/* Zeroed, page-aligned memory, or NULL. */
void* ingot_map(size_t bytes);
void ingot_unmap(void* memory, size_t bytes);

/* Points model->sections_ at the contents of the chosen variant's sections. A GPU back end calls
 * this only once it has found a device, so that a variant that is passed over costs nothing. */
ingot_status ingot_place_sections(ingot_model* model, ingot_error* error);

/* A function to find in a driver library, and where in a table of pointers it goes. */
typedef struct ingot_import {
  const char* name;
  size_t offset;
} ingot_import;

typedef struct ingot_library {
  const char* names[5]; /* the first that exists is used; NULL ends the list */
  const char* least_version;
  /* Optional. A wrapper around the driver exports these two in place of the imports: one to call
   * first, and one that finds a function by its name. */
  const char* enabler;
  const char* finder;
} ingot_library;

extern const ingot_library ingot_cuda_library, ingot_opencl_library;

/* Opens the library, and fills in `table`. The first `required` imports must be there; the others
 * may be left NULL. */
ingot_status ingot_import_driver(const ingot_library* library, const ingot_import* imports,
                                 size_t count, size_t required, void* table, ingot_error* error);

/* Whether options->device, a number or part of a name, asks for this device. */
int ingot_device_matches(const char* wanted, uint32_t number, const char* name);

/* A GPU makes every trip of a repeat up to this long, which is cheaper than to wait for its flag.
 */
#define INGOT_SHORT_REPEAT 32

/* The size of one of a call's tensors at the current dimensions. */
size_t ingot_call_bytes(const ingot_call* call, ingot_role role, uint32_t index);

/* The counter of a launch in context->profile_. */
uint64_t* ingot_profile_counter(const ingot_context* context, const ingot_format_command* launch);

/* Each readies `model`, on which ingot_model_choose has been called, and sets its driver_. After a
 * failure the caller unloads it. OpenCL takes GPUs only or other devices only, as `on_gpu` says. */
ingot_status ingot_cpu_load(ingot_model* model, ingot_error* error);
ingot_status ingot_cuda_load(ingot_model* model, const ingot_options* options, ingot_error* error);
ingot_status ingot_opencl_load(ingot_model* model, const ingot_options* options, int on_gpu,
                               ingot_error* error);

/* Readies the best variant on one device. After a failure the model is zeroed. */
ingot_status ingot_load_best(ingot_model* model, const ingot_bundle* bundle,
                             const ingot_options* options, ingot_error* error);
/* Readies a zeroed model on each of the devices that `dimension` counts. After a failure the
 * caller unloads it. */
ingot_status ingot_shards_load(ingot_model* model, const ingot_bundle* bundle, uint32_t dimension,
                               const ingot_options* options, ingot_error* error);

/* Threads that share one context's runs with the calling thread. */
typedef struct ingot_pool ingot_pool;
uint32_t ingot_available_processors(void);
/* As many of `processors` as the process's control groups pay for, rounded up. `root` is the folder
 * that holds /proc and /sys. */
uint32_t ingot_within_cpu_quota(const char* root, uint32_t processors);
/* `threads` includes the caller. Worker w uses `scratch + w * scratch_bytes`. NULL on failure. */
ingot_pool* ingot_pool_create(uint32_t threads, uint8_t* scratch, size_t scratch_bytes);
void ingot_pool_destroy(ingot_pool* pool);
void ingot_pool_run(ingot_pool* pool, const ingot_call* call);

#ifdef __cplusplus
}
#endif

#endif
