/* What the parts of the OpenCL back end share: opencl.c holds models, memory and runs,
 * opencl_device.c chooses the device, opencl_limits.c checks it, opencl_images.c holds the images,
 * and opencl_program.c builds and caches the kernels. Nothing here is public. */
#ifndef INGOT_OPENCL_BACKEND_H
#define INGOT_OPENCL_BACKEND_H

#include "loader/backends/backend.h"
#include "loader/backends/opencl/opencl_driver.h"

#define OPENCL_MAX_DEVICES 64

typedef struct opencl_model {
  opencl_api api;
  void* device;
  void* program;
  void* constants[INGOT_MAX_VARIANT_SECTIONS];
  const ingot_format_image* image_records;
  uint32_t image_count;
  void** images; /* NULL for each that holds no weights */
} opencl_model;

static inline ingot_status opencl_check(int32_t result, const char* function, ingot_error* error) {
  if (!result) return INGOT_OK;
  const int is_memory = result == OPENCL_ALLOCATION_FAILURE || result == OPENCL_OUT_OF_HOST_MEMORY;
  return ingot_fail(error, is_memory ? INGOT_ERROR_MEMORY : INGOT_ERROR_DRIVER,
                    "%s failed with OpenCL error -%u", function, 0 - (uint32_t)result);
}

/* Each calls the driver, and returns from the caller if that fails. They need `api` and `error`. */
#define OPENCL_TRY(function, ...)                                                            \
  do {                                                                                       \
    const ingot_status failure = opencl_check(api->function(__VA_ARGS__), #function, error); \
    if (failure) return failure;                                                             \
  } while (0)

#define OPENCL_MAKE(object, function, ...)                     \
  do {                                                         \
    int32_t result = 0;                                        \
    (object) = api->function(__VA_ARGS__, &result);            \
    if (result) return opencl_check(result, #function, error); \
  } while (0)

/* Opens the driver, and gives the model a device that can run its variant. */
ingot_status ingot_opencl_find_device(ingot_model* model, const ingot_options* options, int on_gpu,
                                      ingot_error* error);
/* Each gives INGOT_ERROR_UNSUPPORTED if the variant exceeds a limit of the model's device. A kernel
 * that takes many registers has a lower limit of its own, which is known only once it is built. */
ingot_status ingot_opencl_check_device(const ingot_model* model, ingot_error* error);
ingot_status ingot_opencl_check_built_kernels(const ingot_model* model, ingot_error* error);

static inline uint64_t opencl_image_bytes(const ingot_format_image* image) {
  return (uint64_t)image->width * image->height * 4 * image->channel_bytes;
}

/* Finds the variant's image records, and fails unless they are sound. */
ingot_status ingot_opencl_find_images(const ingot_model* model, ingot_error* error);
/* Makes an array with the images whose contents are in one space. Free it even after a failure. */
ingot_status ingot_opencl_make_images(const ingot_model* model, int space, void*** images,
                                      ingot_error* error);
void ingot_opencl_free_images(const opencl_model* opencl, void** images);
ingot_status ingot_opencl_poison_images(const ingot_context* context, void* const* images,
                                        ingot_error* error);
/* Whether any kernel reads a section of constants as a buffer, and not only through images. */
int ingot_opencl_needs_buffer(const ingot_model* model, uint32_t slot);

/* Sets the model's program. `cache_folder` may be NULL. */
ingot_status ingot_opencl_build(const ingot_model* model, const char* cache_folder,
                                ingot_error* error);

#endif
