/* Loads a bundle from a file or from memory, on one device or on several. */
#include <string.h>

#include "loader/host/host.h"

ingot_status ingot_load_memory(ingot_model* model, const void* bytes, size_t size,
                               const ingot_options* options, ingot_error* error) {
  const ingot_options defaults = {0};
  if (!options) options = &defaults;
  memset(model, 0, sizeof *model);
  if (options->native_context && options->backend != INGOT_BACKEND_CUDA &&
      options->backend != INGOT_BACKEND_OPENCL) {
    return ingot_fail(error, INGOT_ERROR_ARGUMENT, "native_context needs a GPU `backend`");
  }
  ingot_bundle bundle;
  ingot_checker checker;
  ingot_status status = ingot_begin_checks(&checker, &bundle, bytes, size, options, error);
  if (status) return status;
  const uint32_t dimension = ingot_find_dimension(&bundle, INGOT_DEVICE_DIMENSION);
  status = dimension == INGOT_NOT_FOUND
               ? ingot_load_best(model, &bundle, options, error)
               : ingot_shards_load(model, &bundle, dimension, options, error);
  /* Damage may be why the load failed, so it is what to report. */
  if (ingot_finish_checks(&checker, error)) status = INGOT_ERROR_DAMAGED;
  if (status) ingot_unload(model);
  return status;
}

static void add_path(ingot_error* error, const char* path, const void* bytes, size_t size) {
  static const char pointer[] = "version https://git-lfs";
  const int is_pointer = size >= sizeof pointer && !memcmp(bytes, pointer, sizeof pointer - 1);
  if (!error) return;
  const ingot_error cause = *error;
  ingot_fail(error, cause.status, "%s: %s%s", path, cause.message,
             is_pointer ? ", but a Git LFS pointer; fetch it with `git lfs pull`" : "");
}

ingot_status ingot_load(ingot_model* model, const char* path, const ingot_options* options,
                        ingot_error* error) {
  void* bytes = NULL;
  size_t size = 0;
  memset(model, 0, sizeof *model);
  if (!path) return ingot_fail(error, INGOT_ERROR_ARGUMENT, "the path is null");
  ingot_status status = ingot_map_file(path, &bytes, &size, error);
  if (status) return status;
  status = ingot_load_memory(model, bytes, size, options, error);
  if (status) {
    add_path(error, path, bytes, size);
    ingot_unmap_file(bytes, size);
    return status;
  }
  model->host_->file = bytes;
  model->host_->file_bytes = size;
  return INGOT_OK;
}
