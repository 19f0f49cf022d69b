// Keeps Helium's predicated blocks in one piece. LLVM 22 may put a constant island, and a branch
// around it, between a `vpt` and the instructions that it governs. The architecture does not allow
// that, and LLVM's own pass for low-overhead loops then writes outside its memory.
#pragma once

#include <llvm/IR/LegacyPassManager.h>

namespace ingot {

/// Runs the passes that it is given, with each VPT block as one bundle while islands are placed.
class PassesWithWholeVptBlocks final : public llvm::legacy::PassManager {
 public:
  void add(llvm::Pass* pass) override;
};

}  // namespace ingot
