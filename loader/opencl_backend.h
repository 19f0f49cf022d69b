/* What the parts of the OpenCL back end share: opencl.c holds devices, memory and runs,
 * opencl_images.c the images, and opencl_program.c builds and caches the kernels. Nothing here is
 * public. */
#ifndef INGOT_OPENCL_BACKEND_H
#define INGOT_OPENCL_BACKEND_H

#include "host.h"
#include "opencl_driver.h"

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

/* Finds the variant's image records, and fails unless they are sound and the device takes them. */
ingot_status ingot_opencl_check_images(const ingot_model* model, ingot_error* error);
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
