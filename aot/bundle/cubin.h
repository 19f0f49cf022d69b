// Assembles PTX with NVIDIA's ptxas, the only outside program that Ingot ever runs.
#pragma once

#include <cstddef>
#include <map>
#include <string>

namespace ingot {

struct Program;

/// Machine code for CUDA variants, by their numbers.
using Cubins = std::map<size_t, std::string>;

/// Such as "V13.0.88". Both throw `Error` if ptxas is not on the PATH, or fails.
std::string ptxas_version();
Cubins assemble_cubins(const Program& program);

}  // namespace ingot
