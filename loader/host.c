/* Contexts and device memory on every back end, and the helpers that back ends share. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "host.h"

#include <stdlib.h>
#include <string.h>

#if !defined(INGOT_NO_CUDA) || !defined(INGOT_NO_OPENCL)
#include <dlfcn.h>

const ingot_library ingot_cuda_library = {.names = {"libcuda.so.1"}, .least_version = "CUDA 11.4"};

/* The last two are the wrappers of Pixel phones and of Android Automotive. */
const ingot_library ingot_opencl_library = {
    .names = {"libOpenCL.so.1", "libOpenCL.so", "libOpenCL-pixel.so", "libOpenCL-car.so"},
    .least_version = "OpenCL 1.2",
    .enabler = "enableOpenCL",
    .finder = "loadOpenCLPointer"};

INGOT_BEGIN_FOREIGN_CALLS

/* ISO C has no cast from what dlsym returns to a pointer to a function. */
static void store_function(void* to, void* function) {
  memcpy(to, (const void*)&function, sizeof function);
}

/* The library stays open for good: drivers start threads that outlive their contexts. */
ingot_status ingot_import_driver(const ingot_library* library, const ingot_import* imports,
                                 size_t count, size_t required, void* table, ingot_error* error) {
  const char* const* name = library->names;
  void* handle = NULL;
  while (*name && !(handle = dlopen(*name, RTLD_NOW | RTLD_LOCAL))) ++name;
  if (!handle) {
    return ingot_fail(error, INGOT_ERROR_UNSUPPORTED, "the driver %s is missing", *library->names);
  }
  void (*enable)(void) = NULL;
  void* (*find)(const char*) = NULL;
  if (library->enabler) store_function((void*)&enable, dlsym(handle, library->enabler));
  if (library->finder) store_function((void*)&find, dlsym(handle, library->finder));
  if (enable) enable();
  for (size_t i = 0; i < count; ++i) {
    const ingot_import* import = imports + i;
    void* function = find ? find(import->name) : dlsym(handle, import->name);
    if (!function && i < required) {
      return ingot_fail(error, INGOT_ERROR_UNSUPPORTED,
                        "the driver %s is too old: it lacks %s; it must be for %s or later", *name,
                        import->name, library->least_version);
    }
    store_function((char*)table + import->offset, function);
  }
  return INGOT_OK;
}

INGOT_END_FOREIGN_CALLS
#endif

int ingot_device_matches(const char* wanted, uint32_t number, const char* name) {
  if (!wanted || !*wanted) return 1;
  /* Longer numbers, such as 4090 or 630, are names. */
  const size_t digits = strspn(wanted, "0123456789");
  if (!wanted[digits] && digits <= 2) return strtoul(wanted, NULL, 10) == number;
  return strcasestr(name, wanted) != NULL;
}

size_t ingot_call_bytes(const ingot_call* call, ingot_role role, uint32_t index) {
  ingot_tensor_info info;
  return ingot_current_tensor(call->context, call->entry, role, index, &info, NULL) ? 0
                                                                                    : info.bytes;
}

uint64_t* ingot_profile_counter(const ingot_context* context, const ingot_format_command* launch) {
  return context->profile_ +
         (launch - INGOT_RECORDS(&context->model->bundle, ingot_format_command, COMMANDS));
}

static ingot_status no_driver(ingot_error* error) {
  return ingot_fail(error, INGOT_ERROR_ARGUMENT,
                    "this call needs ingot_load and ingot_context_create to have succeeded");
}

ingot_status ingot_context_create(ingot_context* context, const ingot_model* model,
                                  const ingot_context_options* options, ingot_error* error) {
  const ingot_context_options defaults = {0};
  if (!options) options = &defaults;
  memset(context, 0, sizeof *context);
  if (!model->driver_) return no_driver(error);
  context->model = model;
  context->threads = 1;
  context->flags_ = options->flags;
  context->profile_ = options->profile;
  context->driver_ = model->driver_;
  ingot_status status = context->driver_->create(context, options, error);
  if (!status) status = ingot_state_reset(context, error);
  if (status) ingot_context_destroy(context);
  return status;
}

void ingot_context_destroy(ingot_context* context) {
  if (context->driver_) context->driver_->destroy(context);
  memset(context, 0, sizeof *context);
}

ingot_status ingot_wait(ingot_context* context, ingot_error* error) {
  if (!context->driver_) return INGOT_OK;
  return ingot_report_check(context, context->driver_->wait(context, error), error);
}

ingot_status ingot_device_allocate(ingot_context* context, size_t bytes, void** memory,
                                   ingot_error* error) {
  *memory = NULL;
  if (!context->driver_) return no_driver(error);
  return context->driver_->allocate(context, bytes, memory, error);
}

void ingot_device_free(ingot_context* context, void* memory) {
  if (context->driver_ && memory) context->driver_->free(context, memory);
}

ingot_status ingot_device_write(ingot_context* context, void* memory, const void* from,
                                size_t bytes, ingot_error* error) {
  if (!context->driver_) return no_driver(error);
  const ingot_status status = context->driver_->write(context, memory, from, bytes, error);
  return ingot_report_check(context, status, error);
}

ingot_status ingot_device_read(ingot_context* context, void* memory, void* to, size_t bytes,
                               ingot_error* error) {
  if (!context->driver_) return no_driver(error);
  const ingot_status status = context->driver_->read(context, memory, to, bytes, error);
  return ingot_report_check(context, status, error);
}
