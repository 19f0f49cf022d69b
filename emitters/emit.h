// Translates kernels into a target's code. The same kernels always give the same bytes.
#pragma once

#include <functional>
#include <span>

#include "ir/program.h"

namespace ingot {

/// `progress` is told how many kernels are done. CPU code imports nothing and needs no relocation,
/// and OpenCL source has passed Clang's check; a failure of either is a `Bug`.
Code emit(std::span<const Kernel> kernels, const Target& target,
          const std::function<void(int)>& progress = {});

}  // namespace ingot
