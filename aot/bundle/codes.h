// The numbers that the format and the loader use for back ends and processors.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "ingot.h"
#include "ir/target.h"

namespace ingot {

ingot_backend backend_code(Backend backend);
/// "cpu", "cuda" or "opencl".
std::string_view backend_name(int code);

struct Requirement {
  std::string_view name;
  uint32_t word;
  uint32_t mask;
};

/// What the loader checks before it runs a CPU variant.
struct Processor {
  int architecture = 0;
  std::vector<Requirement> requirements;
};

/// Throws `Error` for an architecture or a feature that the loader could not check.
Processor processor_of(const Target& target);

}  // namespace ingot
