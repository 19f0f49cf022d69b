// The instructions that PTX gets as inline assembly: those for warps, tensor cores, asynchronous
// copies and the order of kernels.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <string>

#include "ir/kernel.h"

namespace ingot {

class PtxAssembly {
 public:
  using Values = llvm::SmallVector<llvm::Value*, 4>;

  PtxAssembly(llvm::IRBuilder<>& ir, int sm) : ir_(ir), sm_(sm) {}

  Values translate(const Instruction& instruction, const Values& operands);

  /// Assembly that keeps its place among memory accesses. Its results are $0 and up, and its
  /// operands follow. With `in_place`, the first operands are in the results' own registers.
  Values expression(const std::string& text, llvm::Type* result, int count, const Values& operands,
                    bool in_place = false);
  void statement(const std::string& text, const Values& operands = {});

  /// "{$first, ...}"
  static std::string register_list(int first, int count);

 private:
  Values mma(DType operand, const Values& operands);
  Values warpgroup_mma(DType operand, int sums, Values operands);
  llvm::Value* matrix_descriptor(llvm::Value* pointer);
  void async_copy(int bytes, Values operands);
  char constraint(llvm::Type* type) const;

  llvm::IRBuilder<>& ir_;
  int sm_;
};

}  // namespace ingot
