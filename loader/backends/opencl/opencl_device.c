/* Opens the OpenCL driver, and chooses a device within whose limits the variant stays. */
#include "loader/backends/opencl/opencl_backend.h"

INGOT_BEGIN_FOREIGN_CALLS

static ingot_status opencl_open_driver(opencl_api* api, ingot_error* error) {
#define OPENCL_IMPORT(result, name, ...) {#name, offsetof(opencl_api, name)},
  static const ingot_import imports[] = {OPENCL_FUNCTIONS(OPENCL_IMPORT)};
  const size_t count = sizeof imports / sizeof *imports;
  return ingot_import_driver(&ingot_opencl_library, imports, count, count, api, error);
}

/* The devices of the caller's context, or else of every platform. */
static uint32_t opencl_list_devices(const opencl_api* api, void* context, void** devices) {
  if (context) {
    size_t bytes = 0;
    const int32_t result =
        api->clGetContextInfo(context, OPENCL_CONTEXT_DEVICES, OPENCL_MAX_DEVICES * sizeof *devices,
                              (void*)devices, &bytes);
    return result ? 0 : (uint32_t)(bytes / sizeof *devices);
  }
  void* platforms[OPENCL_MAX_DEVICES];
  uint32_t platform_count = 0, count = 0;
  if (api->clGetPlatformIDs(OPENCL_MAX_DEVICES, platforms, &platform_count)) return 0;
  for (uint32_t i = 0; i < platform_count && i < OPENCL_MAX_DEVICES; ++i) {
    const uint32_t room = OPENCL_MAX_DEVICES - count;
    uint32_t found = 0;
    if (api->clGetDeviceIDs(platforms[i], OPENCL_TYPE_ALL, room, devices + count, &found)) continue;
    count += found < room ? found : room;
  }
  return count;
}

/* Takes the device if it can run the variant; if not, adds the reason to the message. */
static ingot_status opencl_try_device(const ingot_model* model, void* device, ingot_error* error) {
  ingot_error reason;
  ((opencl_model*)model->device_)->device = device;
  const ingot_status status = ingot_opencl_check_device(model, &reason);
  if (status == INGOT_ERROR_UNSUPPORTED) {
    ingot_explain(error, "; %s", reason.message);
  } else if (status) {
    ingot_fail(error, status, "%s", reason.message);
  }
  return status;
}

/* Devices are numbered with the GPUs first. */
ingot_status ingot_opencl_find_device(ingot_model* model, const ingot_options* options, int on_gpu,
                                      ingot_error* error) {
  opencl_model* opencl = model->device_;
  const opencl_api* api = &opencl->api;
  ingot_status status = opencl_open_driver(&opencl->api, error);
  if (status) return status;
  void* devices[OPENCL_MAX_DEVICES];
  const uint32_t count = opencl_list_devices(api, options->native_context, devices);
  if (!count) return ingot_fail(error, INGOT_ERROR_UNSUPPORTED, "no OpenCL device is installed");
  ingot_fail(error, INGOT_ERROR_UNSUPPORTED, "no OpenCL %s suits it",
             options->device || !on_gpu ? "device" : "GPU");
  model->device = model->host_->device;
  uint32_t number = 0;
  for (int is_gpu = 1; is_gpu >= 0; --is_gpu) {
    for (uint32_t i = 0; i < count; ++i) {
      uint64_t type = 0;
      OPENCL_TRY(clGetDeviceInfo, devices[i], OPENCL_DEVICE_TYPE, sizeof type, &type, NULL);
      if (((type & OPENCL_TYPE_GPU) != 0) != is_gpu) continue;
      OPENCL_TRY(clGetDeviceInfo, devices[i], OPENCL_DEVICE_NAME, sizeof model->host_->device,
                 model->host_->device, NULL);
      if (is_gpu == on_gpu && ingot_device_matches(options->device, number, model->device)) {
        status = opencl_try_device(model, devices[i], error);
        if (status != INGOT_ERROR_UNSUPPORTED) return status;
      } else if (options->device) {
        ingot_explain(error, "; device %u is %s", number, model->device);
      }
      ++number;
    }
  }
  return INGOT_ERROR_UNSUPPORTED;
}

INGOT_END_FOREIGN_CALLS
