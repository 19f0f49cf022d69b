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
  /// operands follow.
  Values expression(const std::string& text, llvm::Type* result, int count, const Values& operands);
  void statement(const std::string& text, const Values& operands = {});

  /// Four f32 as the bytes of a word, rounded to even or else truncated.
  llvm::Value* pack_bytes(const Values& floats, bool is_signed, bool rounds);

  /// "{$first, ...}"
  static std::string register_list(int first, int count);

 private:
  Values mma(const instruction::Mma& how, const Values& operands);
  Values warpgroup_mma(const instruction::WarpgroupMma& how, int sums, Values operands);
  llvm::Value* matrix_descriptor(llvm::Value* pointer, int column_stride);
  llvm::Value* with_lop3(llvm::Value* word);
  llvm::Value* pair_fma(DType operand, Values operands);
  /// Assembly whose results are in the registers of its first `count` operands.
  Values in_place(const std::string& text, int count, const Values& operands);
  Values call(const std::string& text, const std::vector<llvm::Type*>& results,
              const Values& operands, int tied);
  void async_copy(int bytes, Values operands);
  char constraint(llvm::Type* type) const;

  llvm::IRBuilder<>& ir_;
  int sm_;
};

}  // namespace ingot
