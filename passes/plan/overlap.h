// Proves how far a kernel's result may overlap its operands, from the bounds of the addresses in
// the finished kernel, so that no generator has to promise anything.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/kernel.h"

namespace ingot {

/// The kernel never reads a byte through parameter `read` that it has written through parameter
/// `written`, as long as the second starts at least `bytes` before the first.
struct Lead {
  int written;
  int read;
  int64_t bytes;
};

/// For the pairs of a written and a read-only parameter about which anything can be proven. There
/// are none if the kernel has several tiles, since those may run in any order.
std::vector<Lead> find_leads(const Kernel& kernel);

}  // namespace ingot
