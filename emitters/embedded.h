// Files that are built into the compiler, so that it reads none of its own at run time.
#pragma once

#include <string_view>

namespace ingot {

/// Clang's declarations of OpenCL's types and macros.
std::string_view opencl_base_header();

/// emitters/llvm/helpers.c, as ELF objects.
std::string_view arm_helpers_object();
std::string_view riscv_helpers_object();

}  // namespace ingot
