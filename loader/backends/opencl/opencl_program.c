/* Builds a variant's OpenCL program, through a cache of the driver's binaries if there is one.
 *
 * A cache file is a checksum of the rest, a key, and the binary. The key is all that the binary
 * depends on, in full, so no collision can run the wrong code. The file's name leaves out the
 * driver's version, so that a new driver replaces what the old one left. Whatever goes wrong with
 * the cache, the program is built from its source. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "loader/backends/opencl/opencl_backend.h"

INGOT_BEGIN_FOREIGN_CALLS

typedef struct opencl_cache {
  char* path;
  char* key;
  size_t binary_offset; /* after the checksum, and the key with its NUL */
} opencl_cache;

/* The caller frees it. NULL if memory runs out. */
static char* opencl_format(const char* format, ...) {
  va_list values;
  va_start(values, format);
  const int length = vsnprintf(NULL, 0, format, values);
  va_end(values);
  char* text = length < 0 ? NULL : malloc((size_t)length + 1);
  va_start(values, format);
  if (text) (void)vsnprintf(text, (size_t)length + 1, format, values);
  va_end(values);
  return text;
}

static int opencl_name_cache(const ingot_model* model, const char* folder, const char* source,
                             const char* flags, opencl_cache* cache) {
  const opencl_model* opencl = model->device_;
  const uint32_t queries[] = {OPENCL_DRIVER_VERSION, OPENCL_DEVICE_VERSION};
  char versions[2][1024];
  for (int i = 0; i < 2; ++i) {
    if (opencl->api.clGetDeviceInfo(opencl->device, queries[i], sizeof *versions, versions[i],
                                    NULL))
      return 0;
  }
  cache->key =
      opencl_format("%s\n%s\n%s\n%s\n%s", model->device, versions[0], versions[1], flags, source);
  if (!cache->key) return 0;
  cache->binary_offset = sizeof(uint32_t) + strlen(cache->key) + 1;
  const unsigned device = ingot_checksum((const uint8_t*)model->device, strlen(model->device));
  const unsigned program = ingot_checksum((const uint8_t*)source, strlen(source));
  cache->path = opencl_format("%s/%08x-%08x.clbin", folder, device, program);
  return cache->path != NULL;
}

/* Whether a file is whole and has our key. */
static int opencl_cache_fits(const opencl_cache* cache, const uint8_t* contents, size_t size) {
  uint32_t checksum;
  if (size <= cache->binary_offset) return 0;
  memcpy(&checksum, contents, sizeof checksum);
  return checksum == ingot_checksum(contents + sizeof checksum, size - sizeof checksum) &&
         !memcmp(contents + sizeof checksum, cache->key, cache->binary_offset - sizeof checksum);
}

static int opencl_build_from_cache(const ingot_model* model, const opencl_cache* cache,
                                   const char* flags) {
  opencl_model* opencl = model->device_;
  const opencl_api* api = &opencl->api;
  void* contents;
  size_t size;
  if (ingot_map_file(cache->path, &contents, &size, NULL)) return 0;
  void* program = NULL;
  int32_t result = -1;
  if (opencl_cache_fits(cache, contents, size)) {
    const uint8_t* binary = (const uint8_t*)contents + cache->binary_offset;
    const size_t binary_size = size - cache->binary_offset;
    program = api->clCreateProgramWithBinary(model->native_context, 1, &opencl->device,
                                             &binary_size, &binary, NULL, &result);
  }
  ingot_unmap_file(contents, size);
  if (result) return 0;
  if (api->clBuildProgram(program, 1, &opencl->device, flags, NULL, NULL)) {
    api->clReleaseProgram(program);
    return 0;
  }
  opencl->program = program;
  return 1;
}

static void opencl_write_cache(const opencl_model* opencl, const opencl_cache* cache) {
  const opencl_api* api = &opencl->api;
  /* A program has a binary for each device of its context, which the caller may have made. */
  void* devices[OPENCL_MAX_DEVICES] = {0};
  size_t sizes[OPENCL_MAX_DEVICES] = {0};
  uint8_t* binaries[OPENCL_MAX_DEVICES] = {0};
  if (api->clGetProgramInfo(opencl->program, OPENCL_PROGRAM_DEVICES, sizeof devices, (void*)devices,
                            NULL) ||
      api->clGetProgramInfo(opencl->program, OPENCL_PROGRAM_BINARY_SIZES, sizeof sizes, sizes,
                            NULL)) {
    return;
  }
  int ours = 0;
  while (ours < OPENCL_MAX_DEVICES - 1 && devices[ours] != opencl->device) ++ours;
  const size_t size = cache->binary_offset + sizes[ours];
  uint8_t* contents = sizes[ours] ? malloc(size) : NULL;
  if (!contents) return;
  binaries[ours] = contents + cache->binary_offset;
  if (!api->clGetProgramInfo(opencl->program, OPENCL_PROGRAM_BINARIES, sizeof binaries,
                             (void*)binaries, NULL)) {
    memcpy(contents + sizeof(uint32_t), cache->key, cache->binary_offset - sizeof(uint32_t));
    const uint32_t checksum = ingot_checksum(contents + sizeof checksum, size - sizeof checksum);
    memcpy(contents, &checksum, sizeof checksum);
    ingot_replace_file(cache->path, contents, size);
  }
  free(contents);
}

static void opencl_explain_build(const opencl_model* opencl, ingot_error* error) {
  const opencl_api* api = &opencl->api;
  size_t bytes = 0;
  api->clGetProgramBuildInfo(opencl->program, opencl->device, OPENCL_BUILD_LOG, 0, NULL, &bytes);
  char* log = calloc(bytes + 1, 1);
  if (!log) return;
  api->clGetProgramBuildInfo(opencl->program, opencl->device, OPENCL_BUILD_LOG, bytes, log, NULL);
  ingot_explain(error, ": %s", log);
  free(log);
}

static ingot_status opencl_build_from_source(const ingot_model* model, const char* source,
                                             const char* flags, ingot_error* error) {
  opencl_model* opencl = model->device_;
  const opencl_api* api = &opencl->api;
  OPENCL_MAKE(opencl->program, clCreateProgramWithSource, model->native_context, 1, &source, NULL);
  const ingot_status status =
      opencl_check(api->clBuildProgram(opencl->program, 1, &opencl->device, flags, NULL, NULL),
                   "clBuildProgram", error);
  if (status) opencl_explain_build(opencl, error);
  return status;
}

ingot_status ingot_opencl_build(const ingot_model* model, const char* cache_folder,
                                ingot_error* error) {
  const opencl_model* opencl = model->device_;
  const opencl_api* api = &opencl->api;
  if (!model->variant_->kernels.count) return INGOT_OK;
  const char* source = (const char*)model->sections_[INGOT_SLOT_CODE];
  if (source[ingot_slot(&model->bundle, model->variant_, INGOT_SLOT_CODE)->bytes - 1]) {
    return ingot_fail(error, INGOT_ERROR_DAMAGED, "damaged bundle: the OpenCL source has no end");
  }
  /* Without the option, division may be 2.5 units in the last place off. */
  uint64_t floats = 0;
  OPENCL_TRY(clGetDeviceInfo, opencl->device, OPENCL_DEVICE_SINGLE_FP_CONFIG, sizeof floats,
             &floats, NULL);
  const char* flags = floats & OPENCL_FP_EXACT_DIVIDE
                          ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt"
                          : "-cl-std=CL1.2 -w";
  opencl_cache cache = {0};
  const int has_cache = cache_folder && *cache_folder &&
                        opencl_name_cache(model, cache_folder, source, flags, &cache);
  ingot_status status = INGOT_OK;
  if (!has_cache || !opencl_build_from_cache(model, &cache, flags)) {
    status = opencl_build_from_source(model, source, flags, error);
    if (!status && has_cache) {
      ingot_make_folder(cache_folder);
      opencl_write_cache(opencl, &cache);
    }
  }
  free(cache.path);
  free(cache.key);
  return status;
}

INGOT_END_FOREIGN_CALLS
