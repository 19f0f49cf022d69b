// The part of the translation to LLVM IR that CPUs and PTX share: arithmetic, vectors and control
// flow. In registers a boolean is an i1, and f16, bf16 and storage-only types are integers.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "ir/kernel.h"

namespace ingot {

class Lowering {
 public:
  Lowering(const Lowering&) = delete;
  Lowering& operator=(const Lowering&) = delete;
  virtual ~Lowering() = default;

  /// Fills the function with the kernel's body.
  void run();

 protected:
  using Results = llvm::SmallVector<llvm::Value*, 4>;

  struct MemoryAccess {
    Value source;  // the kernel's pointer
    llvm::Value* pointer;
    llvm::Type* type;   // as in memory, where a boolean is a byte
    llvm::Value* mask;  // null, a scalar or a vector
    llvm::Align alignment;
  };

  /// The machine has a fused multiply-add for floats of up to `fused_bits`.
  Lowering(const Kernel& kernel, llvm::Function* function, int fused_bits);

  virtual llvm::Type* pointer_type(AddressSpace space) = 0;
  virtual llvm::Value* builtin(const instruction::Builtin& builtin) = 0;
  virtual llvm::Value* load(const MemoryAccess& access) = 0;
  virtual void store(const MemoryAccess& access, llvm::Value* value) = 0;
  /// Any instruction that only this kind of machine has.
  virtual Results special(const Instruction& instruction, const Results& operands) = 0;

  virtual llvm::Value* divide(llvm::Value* a, llvm::Value* b) { return ir_.CreateFDiv(a, b); }
  virtual llvm::Value* convert(llvm::Value* value, const Type& from, const Type& to);

  llvm::Type* register_type(const Type& type);
  llvm::Module& module() const { return *function_->getParent(); }
  /// The parameter that a pointer is known to point into, or -1.
  int parameter_of(Value pointer) const { return parameter_of_[pointer.number]; }

  const Kernel& kernel_;
  llvm::Function* function_;
  llvm::IRBuilder<> ir_;

 private:
  Results lower(const Block& block);
  Results lower(const Instruction& instruction);
  Results loop(const Instruction& instruction, const Results& operands);
  Results branch(const Instruction& instruction, llvm::Value* condition);
  llvm::Value* literal(const Scalar& scalar, const Type& type);
  llvm::Value* swizzle(const std::vector<int>& picks, const Results& operands);
  llvm::Value* compute(const Instruction& instruction, const Results& operands);
  llvm::Value* compute_float(Op op, const Results& operands);
  llvm::Value* compute_integer(const instruction::Compute& how, bool with_sign,
                               const Results& operands);
  MemoryAccess access(const Instruction& instruction, const Type& type, int alignment,
                      size_t mask_position);

  llvm::Type* memory_type(const Type& type);
  llvm::Value* to_memory(llvm::Value* value, const Type& type);
  llvm::Value* from_memory(llvm::Value* value, const Type& type);
  llvm::BasicBlock* new_block();
  Results lookup(const Values& values) const;

  int fused_bits_;
  std::vector<llvm::Value*> values_;
  std::vector<int> parameter_of_;
};

/// 1 for a scalar.
inline int lane_count(const llvm::Type* type) {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type);
  return vector != nullptr ? static_cast<int>(vector->getNumElements()) : 1;
}

inline llvm::Type* with_lanes(llvm::Type* element, int lanes) {
  return lanes == 1 ? element : llvm::FixedVectorType::get(element, lanes);
}

}  // namespace ingot
