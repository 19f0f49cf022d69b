// The loader's own helpers, so that the probe finds drivers and devices exactly as a run does.
#pragma once

#include <span>

#include "ir/error.h"
#include "loader/backends/backend.h"
#include "loader/backends/cuda/cuda_driver.h"
#include "loader/backends/opencl/opencl_driver.h"

namespace ingot::probe {

/// There is no such driver or device, as against one that is there and fails.
class NoDevice : public Error {
 public:
  using Error::Error;
};

/// Fills a table of functions from a driver.
inline void import_driver(const ingot_library& library, std::span<const ingot_import> imports,
                          void* table) {
  ingot_error error;
  if (ingot_import_driver(&library, imports.data(), imports.size(), imports.size(), table,
                          &error) != INGOT_OK) {
    throw NoDevice(error.message);
  }
}

/// The functions that the loader needs. Its optional one, the last, stays null.
inline cuda_api import_cuda() {
#define IMPORT(name, ...) {#name, offsetof(cuda_api, name)},
  static const ingot_import imports[] = {CUDA_FUNCTIONS(IMPORT)};
#undef IMPORT
  cuda_api api{};
  import_driver(ingot_cuda_library, std::span(imports).first(std::size(imports) - 1), &api);
  return api;
}

inline opencl_api import_opencl() {
#define IMPORT(result, name, ...) {#name, offsetof(opencl_api, name)},
  static const ingot_import imports[] = {OPENCL_FUNCTIONS(IMPORT)};
#undef IMPORT
  opencl_api api{};
  import_driver(ingot_opencl_library, imports, &api);
  return api;
}

}  // namespace ingot::probe
