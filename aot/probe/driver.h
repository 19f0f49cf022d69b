// The loader's own helpers, so that the probe finds drivers and devices exactly as a run does.
#pragma once

#include <span>

#include "ir/error.h"

extern "C" {
#include "loader/host.h"
}

namespace ingot::probe {

/// There is no such driver or device, as against one that is there and fails.
class NoDevice : public Error {
 public:
  using Error::Error;
};

/// Fills a table of functions from the first of some libraries, whose list ends with a null.
inline void import_driver(const char* const* libraries, std::span<const ingot_import> imports,
                          void* table) {
  ingot_error error;
  if (ingot_import_driver(libraries, imports.data(), imports.size(), imports.size(), table,
                          &error) != INGOT_OK) {
    throw NoDevice(error.message);
  }
}

}  // namespace ingot::probe
