/* Compares a variant with the limits of an OpenCL device while it loads. The driver would refuse
 * only at the first run, when it is too late to try another variant. */
#include "loader/backends/opencl/opencl_backend.h"

INGOT_BEGIN_FOREIGN_CALLS

#define OPENCL_MAX_AXES 16

/* Sets a variable to a fact about the model's device. Needs `opencl`, `api` and `error`. */
#define OPENCL_ASK(query, answer) \
  OPENCL_TRY(clGetDeviceInfo, opencl->device, query, sizeof(answer), &(answer), NULL)

/* Returns from the caller unless `needed` is within `limit`. Needs `model` and `error`. */
#define OPENCL_REQUIRE(needed, limit, what, user)                                           \
  do {                                                                                      \
    if ((needed) > (limit)) return opencl_exceeds(model, needed, limit, what, user, error); \
  } while (0)

static ingot_status opencl_exceeds(const ingot_model* model, uint64_t needed, uint64_t limit,
                                   const char* what, const char* user, ingot_error* error) {
  return ingot_fail(error, INGOT_ERROR_UNSUPPORTED, "%s needs %z %s, and %s allows %z", user,
                    (size_t)needed, what, model->device, (size_t)limit);
}

static uint64_t opencl_group_size(const ingot_format_kernel* kernel) {
  return (uint64_t)kernel->block[0] * kernel->block[1] * kernel->block[2];
}

static ingot_status opencl_check_launches(const ingot_model* model, ingot_error* error) {
  static const char* const along[] = {"work-items along x", "work-items along y",
                                      "work-items along z"};
  const opencl_model* opencl = model->device_;
  const opencl_api* api = &opencl->api;
  size_t group_size = 0, sides[OPENCL_MAX_AXES] = {0};
  uint64_t local_bytes = 0;
  OPENCL_ASK(OPENCL_DEVICE_WORK_GROUP_SIZE, group_size);
  OPENCL_ASK(OPENCL_DEVICE_WORK_ITEM_SIZES, sides);
  OPENCL_ASK(OPENCL_DEVICE_LOCAL_BYTES, local_bytes);
  const ingot_format_kernel* kernel = ingot_kernels(model);
  for (uint32_t i = 0; i < model->variant_->kernels.count; ++i, ++kernel) {
    const char* name = ingot_string(&model->bundle, kernel->name);
    OPENCL_REQUIRE(opencl_group_size(kernel), group_size, "work-items in a group", name);
    for (int axis = 0; axis < 3; ++axis) {
      OPENCL_REQUIRE(kernel->block[axis], sides[axis], along[axis], name);
    }
    OPENCL_REQUIRE(kernel->shared_bytes, local_bytes, "bytes of local memory", name);
  }
  return INGOT_OK;
}

static ingot_status opencl_check_allocations(const ingot_model* model, ingot_error* error) {
  static const char what[] = "bytes in one allocation";
  const opencl_model* opencl = model->device_;
  const opencl_api* api = &opencl->api;
  const ingot_bundle* bundle = &model->bundle;
  uint64_t largest = 0;
  OPENCL_ASK(OPENCL_DEVICE_ALLOCATION_BYTES, largest);
  size_t arena, scratch;
  ingot_working_bytes(model, &arena, &scratch);
  OPENCL_REQUIRE(arena, largest, what, "the arena");
  OPENCL_REQUIRE(model->state_bytes, largest, what, "the state");
  for (uint32_t slot = INGOT_SLOT_CONSTANTS; slot < model->variant_->sections.count; ++slot) {
    if (!ingot_opencl_needs_buffer(model, slot)) continue;
    OPENCL_REQUIRE(ingot_slot(bundle, model->variant_, slot)->bytes, largest, what,
                   "a pool of weights");
  }
  const ingot_format_tensor* tensor = INGOT_RECORDS(bundle, ingot_format_tensor, TENSORS);
  for (uint32_t i = 0; i < ingot_table(bundle, INGOT_TABLE_TENSORS)->count; ++i, ++tensor) {
    OPENCL_REQUIRE(tensor->max_bytes, largest, what, ingot_string(bundle, tensor->name));
  }
  for (uint32_t i = 0; i < opencl->image_count; ++i) {
    OPENCL_REQUIRE(opencl_image_bytes(opencl->image_records + i), largest, what, "an image");
  }
  return INGOT_OK;
}

static ingot_status opencl_check_image_sizes(const ingot_model* model, ingot_error* error) {
  const opencl_model* opencl = model->device_;
  const opencl_api* api = &opencl->api;
  uint32_t has_images = 0;
  size_t width = 0, height = 0;
  OPENCL_ASK(OPENCL_DEVICE_IMAGE_SUPPORT, has_images);
  if (!has_images) {
    return ingot_fail(error, INGOT_ERROR_UNSUPPORTED, "%s has no images", model->device);
  }
  OPENCL_ASK(OPENCL_DEVICE_IMAGE_WIDTH, width);
  OPENCL_ASK(OPENCL_DEVICE_IMAGE_HEIGHT, height);
  for (uint32_t i = 0; i < opencl->image_count; ++i) {
    const ingot_format_image* image = opencl->image_records + i;
    if (image->width <= width && image->height <= height) continue;
    return ingot_fail(error, INGOT_ERROR_UNSUPPORTED,
                      "needs an image of %u x %u, and %s takes at most %z x %z; compile with a "
                      "profile's image_side",
                      image->width, image->height, model->device, width, height);
  }
  return INGOT_OK;
}

ingot_status ingot_opencl_check_device(const ingot_model* model, ingot_error* error) {
  const opencl_model* opencl = model->device_;
  ingot_status status = opencl->image_count ? opencl_check_image_sizes(model, error) : INGOT_OK;
  if (!status) status = opencl_check_launches(model, error);
  return status ? status : opencl_check_allocations(model, error);
}

static ingot_status opencl_check_built_kernel(const ingot_model* model,
                                              const ingot_format_kernel* kernel, void* object,
                                              ingot_error* error) {
  const opencl_model* opencl = model->device_;
  const opencl_api* api = &opencl->api;
  const char* name = ingot_string(&model->bundle, kernel->name);
  size_t group_size = 0;
  uint64_t used = 0, local_bytes = 0;
  OPENCL_TRY(clGetKernelWorkGroupInfo, object, opencl->device, OPENCL_KERNEL_WORK_GROUP_SIZE,
             sizeof group_size, &group_size, NULL);
  OPENCL_TRY(clGetKernelWorkGroupInfo, object, opencl->device, OPENCL_KERNEL_LOCAL_BYTES,
             sizeof used, &used, NULL);
  OPENCL_ASK(OPENCL_DEVICE_LOCAL_BYTES, local_bytes);
  OPENCL_REQUIRE(opencl_group_size(kernel), group_size, "work-items in a group, as built", name);
  OPENCL_REQUIRE(used, local_bytes, "bytes of local memory, as built", name);
  return INGOT_OK;
}

ingot_status ingot_opencl_check_built_kernels(const ingot_model* model, ingot_error* error) {
  const opencl_model* opencl = model->device_;
  const opencl_api* api = &opencl->api;
  const ingot_format_kernel* kernel = ingot_kernels(model);
  ingot_status status = INGOT_OK;
  for (uint32_t i = 0; !status && i < model->variant_->kernels.count; ++i, ++kernel) {
    void* object;
    OPENCL_MAKE(object, clCreateKernel, opencl->program,
                ingot_string(&model->bundle, kernel->name));
    status = opencl_check_built_kernel(model, kernel, object, error);
    api->clReleaseKernel(object);
  }
  return status;
}

INGOT_END_FOREIGN_CALLS
