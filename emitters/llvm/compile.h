// Runs LLVM's back ends. Each kernel is compiled alone, so the bytes do not depend on how many
// threads share the work. No optimiser runs first: a kernel's loops are already final.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ir/kernel.h"
#include "ir/target.h"

namespace ingot {

/// An ELF object, and the one function that it defines.
struct Object {
  std::string symbol;
  std::string bytes;
};

/// `progress` may be empty, and is called on the caller's thread.
std::vector<Object> compile_objects(std::span<const Kernel> kernels, const Target& target,
                                    const std::function<void(int)>& progress);

/// One module, with an entry named after each kernel.
std::string compile_ptx(std::span<const Kernel> kernels, const Target& target,
                        const std::function<void(int)>& progress);

}  // namespace ingot
