/* Opens the drivers' libraries at run time, so that a program links with none of them. */
#include <string.h>

#include "loader/platform/platform.h"

#if !defined(INGOT_NO_CUDA) || !defined(INGOT_NO_OPENCL)

#ifdef _WIN32
const ingot_library ingot_cuda_library = {.names = {"nvcuda.dll"}, .least_version = "CUDA 11.4"};
const ingot_library ingot_opencl_library = {.names = {"OpenCL.dll"}, .least_version = "OpenCL 1.2"};
#else
const ingot_library ingot_cuda_library = {.names = {"libcuda.so.1"}, .least_version = "CUDA 11.4"};

/* The last two are the wrappers of Pixel phones and of Android Automotive. */
const ingot_library ingot_opencl_library = {
    .names = {"libOpenCL.so.1", "libOpenCL.so", "libOpenCL-pixel.so", "libOpenCL-car.so"},
    .least_version = "OpenCL 1.2",
    .enabler = "enableOpenCL",
    .finder = "loadOpenCLPointer"};
#endif

INGOT_BEGIN_FOREIGN_CALLS

/* ISO C has no cast from a symbol's address to a pointer to a function. */
static void store_function(void* to, void* function) {
  memcpy(to, (const void*)&function, sizeof function);
}

/* The library stays open for good: drivers start threads that outlive their contexts. */
ingot_status ingot_import_driver(const ingot_library* library, const ingot_import* imports,
                                 size_t count, size_t required, void* table, ingot_error* error) {
  const char* const* name = library->names;
#ifdef INGOT_STATIC_PROGRAM
  /* It would bring a second C library into the process. */
  return ingot_fail(error, INGOT_ERROR_UNSUPPORTED, "a static program cannot open %s", *name);
#endif
  void* handle = NULL;
  while (*name && !(handle = ingot_open_library(*name))) ++name;
  if (!handle) {
    return ingot_fail(error, INGOT_ERROR_UNSUPPORTED, "the driver %s is missing", *library->names);
  }
  void (*enable)(void) = NULL;
  void* (*find)(const char*) = NULL;
  if (library->enabler) store_function((void*)&enable, ingot_find_symbol(handle, library->enabler));
  if (library->finder) store_function((void*)&find, ingot_find_symbol(handle, library->finder));
  if (enable) enable();
  for (size_t i = 0; i < count; ++i) {
    const ingot_import* import = imports + i;
    void* function = find ? find(import->name) : ingot_find_symbol(handle, import->name);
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
