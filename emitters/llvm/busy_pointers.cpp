#include "emitters/llvm/busy_pointers.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Module.h>

namespace ingot {
namespace {

constexpr size_t least_loads = 12;

void copy_in(llvm::BasicBlock& block) {
  const llvm::DataLayout& layout = block.getDataLayout();
  llvm::MapVector<llvm::Value*, std::vector<std::pair<llvm::LoadInst*, llvm::APInt>>> by_base;
  for (llvm::Instruction& instruction : block) {
    auto* load = llvm::dyn_cast<llvm::LoadInst>(&instruction);
    if (load == nullptr) continue;
    llvm::APInt offset(layout.getPointerSizeInBits(), 0);
    llvm::Value* base =
        load->getPointerOperand()->stripAndAccumulateConstantOffsets(layout, offset, true);
    by_base[base].emplace_back(load, offset);
  }
  for (const auto& [base, loads] : by_base) {
    if (loads.size() < least_loads) continue;
    // An empty `asm` with side effects, which LLVM neither sees through nor hoists.
    llvm::IRBuilder<> ir(loads[0].first);
    auto* type = llvm::FunctionType::get(base->getType(), {base->getType()}, false);
    llvm::Value* copy = ir.CreateCall(llvm::InlineAsm::get(type, "", "=r,0", true), base);
    for (const auto& [load, offset] : loads) {
      ir.SetInsertPoint(load);
      load->setOperand(0, ir.CreatePtrAdd(copy, ir.getInt(offset)));
    }
  }
}

}  // namespace

void copy_busy_pointers(llvm::Function& function) {
  for (llvm::BasicBlock& block : function) copy_in(block);
}

}  // namespace ingot
