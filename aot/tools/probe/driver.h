// The loader's own helpers, so that the probe finds drivers and devices exactly as a run does.
#pragma once

#include <span>

#include "ir/error.h"
#include "loader/backends/backend.h"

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

}  // namespace ingot::probe
