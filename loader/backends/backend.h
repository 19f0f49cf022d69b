/* What a back end provides, and what all of them share. Nothing here is public.
 *
 * Define INGOT_NO_THREADS, INGOT_NO_CUDA or INGOT_NO_OPENCL to build without that part.
 */
#ifndef INGOT_BACKEND_H
#define INGOT_BACKEND_H

#include "loader/platform/platform.h"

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

/* Points model->sections_ at the contents of the chosen variant's sections. A GPU back end calls
 * this only once it has found a device, so that a variant that is passed over costs nothing. */
ingot_status ingot_place_sections(ingot_model* model, ingot_error* error);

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

#ifdef __cplusplus
}
#endif

#endif
