#include "emitters/llvm/ptx_assembly.h"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/PatternMatch.h>

#include "ir/error.h"

namespace ingot {
namespace {

namespace in = instruction;

/// The text of an instruction that has no results, and takes its operands as they are.
std::string plain_text(const Instruction& instruction) {
  if (const auto* wait = instruction.as<in::AsyncWait>())
    return fmt::format("cp.async.wait_group {};", wait->pending);
  if (const auto* prefetch = instruction.as<in::Prefetch>())
    return fmt::format("prefetch.global.L{} [$0];", prefetch->cache_level);
  if (const auto* barrier = instruction.as<in::NamedBarrier>()) {
    if (instruction.operands.empty()) return "bar.warp.sync 0xffffffff;";
    return fmt::format("bar.{} $0, {};", barrier->waits ? "sync" : "arrive", barrier->threads);
  }
  if (const auto* registers = instruction.as<in::SetRegisters>()) {
    return fmt::format("setmaxnreg.{}.sync.aligned.u32 {};", registers->grows ? "inc" : "dec",
                       registers->count);
  }
  if (const auto* arrive = instruction.as<in::MbarrierArrive>()) {
    return arrive->after_copies ? "cp.async.mbarrier.arrive.noinc.shared.b64 [$0];"
                                : "mbarrier.arrive.shared.b64 _, [$0];";
  }
  if (const auto* copy = instruction.as<in::BulkCopy>()) {
    return fmt::format(
        "mbarrier.arrive.expect_tx.shared.b64 _, [$2], {0};\n\t"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$1], {0}, [$2];",
        copy->bytes);
  }
  if (instruction.is<in::MbarrierWait>()) {
    return "{\n\t.reg .pred done;\n\tagain:\n\t"
           "mbarrier.try_wait.parity.shared.b64 done, [$0], $1;\n\t@!done bra again;\n\t}";
  }
  if (instruction.is<in::MbarrierInit>())
    return "mbarrier.init.shared.b64 [$0], $1;\n\tfence.proxy.async.shared::cta;";
  if (instruction.is<in::AsyncFence>()) return "fence.proxy.async.shared::cta;";
  if (instruction.is<in::AsyncCommit>()) return "cp.async.commit_group;";
  if (instruction.is<in::LaunchDependents>()) return "griddepcontrol.launch_dependents;";
  expect(instruction.is<in::AwaitPredecessors>(), "PTX has every instruction");
  return "griddepcontrol.wait;";
}

/// The types of the sums, of A and of B.
std::string types_of(const in::Mma& how) {
  const auto name = [](DType dtype) -> std::string_view {
    if (dtype == DType::f32) return "tf32";
    return dtype == DType::i8 ? "s8" : to_string(dtype);
  };
  return fmt::format("{}.{}.{}", is_float(how.left) ? "f32" : "s32", name(how.left),
                     name(how.right));
}

int depth_of(const in::Mma& how) { return 32 / bytes(how.left); }

}  // namespace

std::string PtxAssembly::register_list(int first, int count) {
  std::string list;
  for (int i = 0; i < count; ++i) list += fmt::format("{}${}", i == 0 ? "" : ", ", first + i);
  return "{" + list + "}";
}

PtxAssembly::Values PtxAssembly::translate(const Instruction& instruction, const Values& operands) {
  const int count = static_cast<int>(instruction.results.size());
  if (const auto* it = instruction.as<in::Mma>()) return mma(*it, operands);
  if (const auto* it = instruction.as<in::WarpgroupMma>())
    return warpgroup_mma(*it, count, operands);
  if (const auto* it = instruction.as<in::AwaitWarpgroup>()) {
    return in_place(fmt::format("wgmma.wait_group.sync.aligned {};", it->pending), count, operands);
  }
  if (const auto* it = instruction.as<in::PairFma>()) return {pair_fma(it->operand, operands)};
  if (const auto* it = instruction.as<in::LoadMatrix>()) {
    return expression(fmt::format("ldmatrix.sync.aligned.m8n8.x{}{}.shared.b16 {}, [${}];", count,
                                  it->transpose ? ".trans" : "", register_list(0, count), count),
                      ir_.getInt32Ty(), count, operands);
  }
  if (instruction.is<in::AtomicAdd>()) {
    return expression("atom.acq_rel.gpu.global.add.s32 $0, [$1], $2;", ir_.getInt32Ty(), 1,
                      operands);
  }
  if (instruction.is<in::ReadClock>())
    return expression("mov.u64 $0, %globaltimer;", ir_.getInt64Ty(), 1, {});
  if (const auto* copy = instruction.as<in::AsyncCopy>()) {
    async_copy(copy->bytes, operands);
  } else {
    statement(plain_text(instruction), operands);
  }
  return {};
}

void PtxAssembly::async_copy(int bytes, Values operands) {
  const bool conditional = operands.size() > 2;
  if (conditional) {
    // The ignore-src predicate takes fewer instructions than src-size, but Ampere's PTX lacks it.
    operands[2] = sm_ >= 89 ? ir_.CreateNot(operands[2])
                            : ir_.CreateSelect(operands[2], ir_.getInt32(bytes), ir_.getInt32(0));
  }
  // Only the widest copy can pass the first-level cache by.
  statement(fmt::format("cp.async.{}.shared.global [$0], [$1], {}{};", bytes == 16 ? "cg" : "ca",
                        bytes, conditional ? ", $2" : ""),
            operands);
}

PtxAssembly::Values PtxAssembly::mma(const in::Mma& how, const Values& operands) {
  return expression(
      fmt::format("mma.sync.aligned.m16n8k{}.row.col.{}.{} {}, {}, {}, {};", depth_of(how),
                  types_of(how), is_float(how.left) ? "f32" : "s32", register_list(0, 4),
                  register_list(4, 4), register_list(8, 2), register_list(10, 4)),
      operands.back()->getType(), 4, operands);
}

/// One piece of assembly, so that nothing can touch the sums between the fence and the commit.
PtxAssembly::Values PtxAssembly::warpgroup_mma(const in::WarpgroupMma& how, int sums,
                                               Values operands) {
  const int left_words = how.left_in_registers ? 4 : 1;
  std::string text = "wgmma.fence.sync.aligned;\n\t";
  for (int i = sums; i < std::ssize(operands); i += left_words + 1) {
    if (!how.left_in_registers) operands[i] = matrix_descriptor(operands[i], 0);
    operands[i + left_words] = matrix_descriptor(operands[i + left_words], how.right_column_stride);
    // Floats also take A's and B's signs, and which are transposed.
    const std::string modifiers = fmt::format(", 1, 1, {}{:d}", how.left_in_registers ? "" : "0, ",
                                              how.right_column_stride > 0);
    text += fmt::format(
        "wgmma.mma_async.sync.aligned.m64n{}k{}.{} {}, {}, ${}, {:d}{};\n\t", 2 * sums,
        depth_of(how.operands), types_of(how.operands), register_list(0, sums),
        how.left_in_registers ? register_list(sums + i, 4) : fmt::format("${}", sums + i),
        sums + i + left_words, how.accumulates || i > sums,
        is_float(how.operands.left) ? modifiers : "");
  }
  return in_place(text + "wgmma.commit_group.sync.aligned;", sums, operands);
}

/// For the 128-byte swizzle. The address, the bytes to the next 64 columns of a transposed matrix,
/// and the 1024 from eight lines to the next eight, count in units of 16 bytes.
llvm::Value* PtxAssembly::matrix_descriptor(llvm::Value* pointer, int column_stride) {
  const uint64_t leading = std::max(column_stride / 16, 1);
  const uint64_t layout = (leading << 16) | (uint64_t{1024 / 16} << 32) | (uint64_t{1} << 62);
  llvm::Value* address = ir_.CreatePtrToInt(pointer, ir_.getInt32Ty());
  llvm::Value* start = ir_.CreateAnd(ir_.CreateLShr(address, 4), 0x3fff);
  return ir_.CreateOr(ir_.CreateZExt(start, ir_.getInt64Ty()), layout);
}

/// The assembler makes two instructions of (x & mask) | constant, which is how integers become f16.
llvm::Value* PtxAssembly::with_lop3(llvm::Value* word) {
  using namespace llvm::PatternMatch;
  llvm::Value* rest = nullptr;
  llvm::Value* x = nullptr;
  llvm::Constant* mask = nullptr;
  if (!match(word, m_Or(m_Value(rest), m_And(m_Value(x), m_Constant(mask))))) return word;
  llvm::Type* type = word->getType();
  return ir_.CreateCall(
      llvm::InlineAsm::get(llvm::FunctionType::get(type, {type, type, type}, false),
                           "lop3.b32 $0, $1, $2, $3, 0xea;", "=r,r,r,r", false),
      {x, mask, with_lop3(rest)});
}

llvm::Value* PtxAssembly::pair_fma(DType operand, Values operands) {
  llvm::Type* pair =
      llvm::FixedVectorType::get(operand == DType::f16 ? ir_.getHalfTy() : ir_.getBFloatTy(), 2);
  for (llvm::Value*& word : operands) word = ir_.CreateBitCast(with_lop3(word), pair);
  return ir_.CreateBitCast(ir_.CreateIntrinsic(llvm::Intrinsic::fma, {pair}, operands),
                           ir_.getInt32Ty());
}

/// `cvt` rounds and saturates, and the assembler joins two of them with a `cvt.pack` into one
/// instruction.
llvm::Value* PtxAssembly::pack_bytes(const Values& floats, bool is_signed, bool rounds) {
  std::string text = "{\n\t.reg .s32 whole<4>;\n\t";
  for (int i = 0; i < 4; ++i)
    text += fmt::format("cvt.r{}i.s32.f32 whole{}, ${};\n\t", rounds ? 'n' : 'z', i, i + 1);
  text += fmt::format(
      "cvt.pack.sat.{0}8.s32.b32 whole2, whole3, whole2, 0;\n\t"
      "cvt.pack.sat.{0}8.s32.b32 $0, whole1, whole0, whole2;\n\t}}",
      is_signed ? 's' : 'u');
  auto* type = llvm::FunctionType::get(ir_.getInt32Ty(), std::vector(4, ir_.getFloatTy()), false);
  return ir_.CreateCall(llvm::InlineAsm::get(type, text, "=r,f,f,f,f", false), floats);
}

PtxAssembly::Values PtxAssembly::expression(const std::string& text, llvm::Type* result, int count,
                                            const Values& operands) {
  return call(text, std::vector(count, result), operands, 0);
}

PtxAssembly::Values PtxAssembly::in_place(const std::string& text, int count,
                                          const Values& operands) {
  std::vector<llvm::Type*> results;
  for (int i = 0; i < count; ++i) results.push_back(operands[i]->getType());
  return call(text, results, operands, count);
}

PtxAssembly::Values PtxAssembly::call(const std::string& text,
                                      const std::vector<llvm::Type*>& results,
                                      const Values& operands, int tied) {
  std::string constraints;
  for (llvm::Type* result : results) constraints += fmt::format("={},", constraint(result));
  std::vector<llvm::Type*> types;
  for (llvm::Value* operand : operands) {
    constraints += std::ssize(types) < tied ? fmt::format("{},", types.size())
                                            : fmt::format("{},", constraint(operand->getType()));
    types.push_back(operand->getType());
  }
  llvm::Type* returned = results.empty() ? ir_.getVoidTy() : results[0];
  if (results.size() > 1) returned = llvm::StructType::get(ir_.getContext(), results);
  llvm::CallInst* made =
      ir_.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(returned, types, false), text,
                                          constraints + "~{memory}", true),
                     operands);
  made->setConvergent();
  Values values;
  for (unsigned i = 0; i < results.size(); ++i)
    values.push_back(results.size() > 1 ? ir_.CreateExtractValue(made, i) : made);
  return values;
}

void PtxAssembly::statement(const std::string& text, const Values& operands) {
  call(text, {}, operands, 0);
}

char PtxAssembly::constraint(llvm::Type* type) const {
  if (type->isFloatTy()) return 'f';
  switch (ir_.GetInsertBlock()->getDataLayout().getTypeSizeInBits(type)) {
    case 1: return 'b';
    case 16: return 'h';
    case 32: return 'r';
    default: return 'l';
  }
}

}  // namespace ingot
