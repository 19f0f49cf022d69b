// Keeps a microcontroller's busiest pointers in registers.
#pragma once

namespace llvm {
class Function;
}

namespace ingot {

/// LLVM weighs a value by its uses over the length of its life, so it spills a pointer that lives
/// through a whole kernel even if one block loads through it fifty times, and fetches it for each
/// of those. This gives such a block a copy of its own.
void copy_busy_pointers(llvm::Function& function);

}  // namespace ingot
