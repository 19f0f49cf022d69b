/* Opens the CUDA driver and chooses a device. One that cannot run the variant is passed over here,
 * before any PTX is compiled. */
#include <stdlib.h>
#include <string.h>

#include "loader/backends/cuda/cuda_backend.h"

INGOT_BEGIN_FOREIGN_CALLS

static ingot_status cuda_open_driver(cuda_api* api, ingot_error* error) {
#define CUDA_IMPORT(name, ...) {#name, offsetof(cuda_api, name)},
  static const ingot_import imports[] = {CUDA_FUNCTIONS(CUDA_IMPORT)};
  const size_t count = sizeof imports / sizeof *imports;
  const ingot_status status =
      ingot_import_driver(&ingot_cuda_library, imports, count, count - 1, api, error);
  if (status) return status;
  return ingot_cuda_check(api, api->cuInit(0), "cuInit", error) ? INGOT_ERROR_UNSUPPORTED
                                                                : INGOT_OK;
}

ingot_status ingot_cuda_refuse_ptx_version(const ingot_model* model, ingot_error* error) {
  static const char directive[] = ".version ";
  const cuda_api* api = &((const cuda_model*)model->device_)->api;
  int driver = 0;
  CUDA_TRY(cuDriverGetVersion, &driver);
  ingot_fail(error, INGOT_ERROR_UNSUPPORTED, "the driver is too old: it is for CUDA %u.%u",
             (uint32_t)driver / 1000, (uint32_t)driver % 1000 / 10);
  const char* version = strstr((const char*)model->sections_[INGOT_SLOT_CODE], directive);
  if (!version) return INGOT_ERROR_UNSUPPORTED;
  char* rest;
  const uint32_t major = (uint32_t)strtoul(version + sizeof directive - 1, &rest, 10);
  const uint32_t minor = *rest == '.' ? (uint32_t)strtoul(rest + 1, NULL, 10) : 0;
  /* PTX ISA 7.0 came with CUDA 11.0, and they have kept step, but that CUDA 12.6 brought none. */
  ingot_explain(error, ", and PTX ISA %u.%u needs CUDA %u.%u", major, minor, major + 4,
                minor + (major == 8 && minor >= 6));
  return INGOT_ERROR_UNSUPPORTED;
}

static uint32_t cuda_shared_bytes_needed(const ingot_model* model) {
  const ingot_format_kernel* kernels = ingot_kernels(model);
  uint32_t most = 0;
  for (uint32_t i = 0; i < model->variant_->kernels.count; ++i) {
    if (kernels[i].shared_bytes > most) most = kernels[i].shared_bytes;
  }
  return most;
}

/* Takes the device if it can run the variant; if not, adds the reason to the message. */
static int cuda_device_fits(ingot_model* model, int device, ingot_error* error) {
  cuda_model* cuda = model->device_;
  int major = 0, minor = 0, shared_bytes = 0;
  cuda->api.cuDeviceGetAttribute(&major, CUDA_CAPABILITY_MAJOR, device);
  cuda->api.cuDeviceGetAttribute(&minor, CUDA_CAPABILITY_MINOR, device);
  cuda->api.cuDeviceGetAttribute(&shared_bytes, CUDA_SHARED_BYTES_OPT_IN, device);
  const uint32_t level = (uint32_t)(major * 10 + minor), needed = model->variant_->level;
  cuda->device = device;
  cuda->level = level;
  if (model->variant_->flags & INGOT_VARIANT_EXACT_LEVEL ? level != needed : level < needed) {
    ingot_explain(error, "; %s is sm_%u", model->device, level);
    return 0;
  }
  /* A later architecture may well have less. */
  if (cuda_shared_bytes_needed(model) > (uint32_t)shared_bytes) {
    ingot_explain(error, "; %s gives a block %u bytes of shared memory, and a kernel needs %u",
                  model->device, (uint32_t)shared_bytes, cuda_shared_bytes_needed(model));
    return 0;
  }
  return 1;
}

static ingot_status cuda_device_of_context(const cuda_api* api, int* device, ingot_error* error) {
  CUDA_TRY(cuCtxGetDevice, device);
  return INGOT_OK;
}

ingot_status ingot_cuda_find_device(ingot_model* model, const ingot_options* options,
                                    ingot_error* error) {
  cuda_model* cuda = model->device_;
  const cuda_api* api = &cuda->api;
  int count = 0, callers_device = 0;
  const ingot_status status = cuda_open_driver(&cuda->api, error);
  if (status) return status;
  CUDA_TRY(cuDeviceGetCount, &count);
  model->native_context = options->native_context;
  if (model->native_context &&
      CUDA_WITHIN(model, cuda_device_of_context(api, &callers_device, error))) {
    model->native_context = NULL;
    return INGOT_ERROR_DRIVER;
  }
  ingot_fail(error, INGOT_ERROR_UNSUPPORTED, "no CUDA device suits it");
  model->device = model->host_->device;
  for (int number = 0; number < count; ++number) {
    int device;
    CUDA_TRY(cuDeviceGet, &device, number);
    CUDA_TRY(cuDeviceGetName, model->host_->device, (int)sizeof model->host_->device - 1, device);
    if (model->native_context
            ? device != callers_device
            : !ingot_device_matches(options->device, (uint32_t)number, model->device)) {
      ingot_explain(error, "; device %u is %s", (uint32_t)number, model->device);
    } else if (cuda_device_fits(model, device, error)) {
      if (model->native_context) return INGOT_OK;
      CUDA_TRY(cuDevicePrimaryCtxRetain, &model->native_context, device);
      cuda->holds_primary_context = 1;
      return INGOT_OK;
    }
  }
  return INGOT_ERROR_UNSUPPORTED;
}

INGOT_END_FOREIGN_CALLS
