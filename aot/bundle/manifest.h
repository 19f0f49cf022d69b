// Encodes a program's interface and plans as the tables of ingot_format.h.
#pragma once

#include <cstdint>
#include <string>

#include "aot/bundle/cubin.h"
#include "aot/bundle/pools.h"
#include "ir/program.h"

namespace ingot {

/// The order of a bundle's sections: the manifest, the initial state, each variant's code, each
/// pool of constants, each cubin, the checks, and then the notes.
constexpr uint32_t state_section = 1;
constexpr uint32_t code_section(size_t variant) { return static_cast<uint32_t>(2 + variant); }
inline uint32_t pool_section(const Program& program, size_t pool) {
  return code_section(program.variants.size() + pool);
}

/// Throws `Error` where the program exceeds a limit of the format.
std::string encode_manifest(const Program& program, const ConstantLayout& layout,
                            const Cubins& cubins);

}  // namespace ingot
