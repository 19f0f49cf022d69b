// Adds a kernel to an LLVM module, as a function named `symbol`.
#pragma once

#include <string>

#include "ir/kernel.h"
#include "ir/target.h"

namespace llvm {
class Module;
}

namespace ingot {

/// `void symbol(void* const* arguments, const int32_t* counters, uint32_t tile_begin,
///              uint32_t tile_end, void* scratch)`
void lower_for_cpu(const Kernel& kernel, const std::string& symbol, const Target& target,
                   llvm::Module& module);

/// An entry that takes a global pointer for each parameter, then an i32 for each counter.
void lower_for_ptx(const Kernel& kernel, const std::string& symbol, const Target& target,
                   llvm::Module& module);

/// The dynamic shared memory, which the module must declare.
inline constexpr const char* ptx_shared_symbol = "ingot_shared";

}  // namespace ingot
