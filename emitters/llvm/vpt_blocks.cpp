#include "emitters/llvm/vpt_blocks.h"

#include <llvm/CodeGen/MachineFunctionPass.h>
#include <llvm/CodeGen/MachineInstrBundle.h>
#include <llvm/CodeGen/Passes.h>
#include <llvm/CodeGen/TargetInstrInfo.h>
#include <llvm/CodeGen/TargetSubtargetInfo.h>
#include <llvm/PassInfo.h>

#include <bit>

namespace ingot {
namespace {

/// How many of the next instructions this one predicates. LLVM does not publish Arm's opcodes.
int governed_count(const llvm::MachineInstr& instruction, const llvm::TargetInstrInfo& table) {
  const llvm::StringRef name = table.getName(instruction.getOpcode());
  if (!name.starts_with("MVE_VPT") && name != "MVE_VPST") return 0;
  // The lowest set bit of the four in the mask marks the end of the block.
  return 4 - std::countr_zero(static_cast<unsigned>(instruction.getOperand(0).getImm()));
}

class BundleVptBlocks final : public llvm::MachineFunctionPass {
 public:
  BundleVptBlocks() : MachineFunctionPass(identity) {}

 protected:
  bool runOnMachineFunction(llvm::MachineFunction& function) override {
    const llvm::TargetInstrInfo& table = *function.getSubtarget().getInstrInfo();
    for (llvm::MachineBasicBlock& block : function) {
      for (auto next = block.instr_begin(); next != block.instr_end();) {
        const auto first = next;
        const int governed = governed_count(*first, table);
        std::advance(next, 1 + governed);
        if (governed > 0) llvm::finalizeBundle(block, first, next);
      }
    }
    return true;
  }

 private:
  static inline char identity = 0;  // LLVM knows a pass by this address
};

}  // namespace

void PassesWithWholeVptBlocks::add(llvm::Pass* pass) {
  const bool places_islands =
      pass->getPassID() ==
      llvm::Pass::lookupPassInfo(llvm::StringRef("arm-cp-islands"))->getTypeInfo();
  if (places_islands) PassManager::add(new BundleVptBlocks);
  PassManager::add(pass);
  if (places_islands) PassManager::add(llvm::createUnpackMachineBundles(nullptr));
}

}  // namespace ingot
