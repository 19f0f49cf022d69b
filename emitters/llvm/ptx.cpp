// What a kernel's launch, memory and warp-level instructions mean in PTX.
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/Module.h>

#include <bit>

#include "emitters/llvm/lower.h"
#include "emitters/llvm/lowering.h"
#include "ir/error.h"

namespace ingot {
namespace {

namespace in = instruction;
namespace intrinsic = llvm::Intrinsic;

constexpr unsigned global_space = 1;
constexpr unsigned shared_space = 3;
constexpr int widest_access = 16;

llvm::Function* declare(const Kernel& kernel, const std::string& symbol, llvm::Module& module) {
  llvm::LLVMContext& context = module.getContext();
  std::vector<llvm::Type*> types(kernel.parameters.size(),
                                 llvm::PointerType::get(context, global_space));
  types.insert(types.end(), kernel.counters, llvm::Type::getInt32Ty(context));
  auto* type = llvm::FunctionType::get(llvm::Type::getVoidTy(context), types, false);
  auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, symbol, module);
  function->setCallingConv(llvm::CallingConv::PTX_Kernel);
  function->setConvergent();
  function->addFnAttr("nvvm.reqntid",
                      fmt::format("{},{},{}", kernel.block[0], kernel.block[1], kernel.block[2]));
  return function;
}

/// "{$first, ...}", as an operand of inline assembly.
std::string register_list(int first, int count) {
  std::string list;
  for (int i = 0; i < count; ++i) list += fmt::format("{}${}", i == 0 ? "" : ", ", first + i);
  return "{" + list + "}";
}

class PtxLowering final : public Lowering {
 public:
  PtxLowering(const Kernel& kernel, llvm::Function* function)
      : Lowering(kernel, function, 64), unchanging_(kernel.parameters.size(), !kernel.overlaps) {}

 private:
  /// Lanes that one instruction moves, as `words` registers.
  struct Piece {
    int first;
    int lanes;
    int bytes;
    llvm::Value* pointer;
    llvm::Value* mask;

    int words() const { return std::max(1, bytes / 4); }
    std::string suffix() const {
      return words() > 1 ? fmt::format("v{}.b32", words()) : fmt::format("b{}", 8 * bytes);
    }
  };

  llvm::Type* pointer_type(AddressSpace space) override {
    return ir_.getPtrTy(space == AddressSpace::shared ? shared_space : global_space);
  }

  llvm::Value* builtin(const in::Builtin& builtin) override {
    using Kind = in::Builtin::Kind;
    const int n = builtin.number;
    constexpr std::array block{intrinsic::nvvm_read_ptx_sreg_ctaid_x,
                               intrinsic::nvvm_read_ptx_sreg_ctaid_y,
                               intrinsic::nvvm_read_ptx_sreg_ctaid_z};
    constexpr std::array thread{intrinsic::nvvm_read_ptx_sreg_tid_x,
                                intrinsic::nvvm_read_ptx_sreg_tid_y,
                                intrinsic::nvvm_read_ptx_sreg_tid_z};
    switch (builtin.kind) {
      case Kind::argument: return function_->getArg(n);
      case Kind::counter: return function_->getArg(kernel_.parameters.size() + n);
      case Kind::block: return position(block.at(n), kernel_.grid.at(n));
      case Kind::thread: return position(thread.at(n), kernel_.block.at(n));
      case Kind::shared: return shared_memory();
      default: bug("kernel {} asks a GPU for a CPU's tiles", kernel_.name);
    }
  }

  llvm::Value* position(intrinsic::ID special_register, int64_t extent) {
    llvm::CallInst* call = ir_.CreateIntrinsic(special_register, {});
    call->addRangeRetAttr(llvm::ConstantRange(llvm::APInt(32, 0), llvm::APInt(32, extent)));
    return call;
  }

  llvm::Value* shared_memory() {
    if (llvm::GlobalVariable* known = module().getNamedGlobal(ptx_shared_symbol)) return known;
    auto* memory =
        new llvm::GlobalVariable(module(), llvm::ArrayType::get(ir_.getInt8Ty(), 0), false,
                                 llvm::GlobalValue::ExternalLinkage, nullptr, ptx_shared_symbol,
                                 nullptr, llvm::GlobalValue::NotThreadLocal, shared_space);
    memory->setAlignment(llvm::Align(128));
    return memory;
  }

  /// The widest accesses that the alignment allows, or single lanes under a vector mask.
  std::vector<Piece> split(const MemoryAccess& access) {
    const int lanes = lane_count(access.type);
    const int size = static_cast<int>(access.type->getScalarSizeInBits() / 8);
    const bool by_lane = access.mask != nullptr && access.mask->getType()->isVectorTy();
    const int widest = std::min(widest_access, static_cast<int>(access.alignment.value()));
    const unsigned most = by_lane ? 1 : std::max(1, widest / size);
    std::vector<Piece> pieces;
    for (int first = 0; first < lanes; first += pieces.back().lanes) {
      const int count = static_cast<int>(std::bit_floor(std::min<unsigned>(most, lanes - first)));
      pieces.push_back({first, count, count * size,
                        ir_.CreateConstGEP1_32(ir_.getInt8Ty(), access.pointer, first * size),
                        by_lane ? ir_.CreateExtractElement(access.mask, first) : access.mask});
    }
    return pieces;
  }

  /// Whether `ld.global.nc` may serve. The assembler moves such loads freely, even above the wait
  /// for earlier kernels, so a kernel that starts early uses them only for what it reads before
  /// that wait.
  bool is_unchanging(Value pointer) {
    const int parameter = parameter_of(pointer);
    if (parameter < 0 || kernel_.parameters[parameter].writes) return false;
    if (!has_awaited_) unchanging_[parameter] = true;
    return unchanging_[parameter];
  }

  llvm::Value* load(const MemoryAccess& access) override {
    const bool unchanging = is_unchanging(access.source);
    llvm::Value* result = llvm::PoisonValue::get(access.type);
    for (const Piece& piece : split(access)) {
      llvm::Type* type = with_lanes(access.type->getScalarType(), piece.lanes);
      llvm::Value* part = piece.mask != nullptr
                              ? ir_.CreateBitCast(predicated_load(piece, unchanging), type)
                              : plain_load(piece, type, unchanging);
      if (type == access.type) return part;
      for (int i = 0; i < piece.lanes; ++i) {
        result = ir_.CreateInsertElement(result, lane(part, i), piece.first + i);
      }
    }
    return result;
  }

  llvm::Value* plain_load(const Piece& piece, llvm::Type* type, bool unchanging) {
    llvm::LoadInst* load = ir_.CreateAlignedLoad(type, piece.pointer, llvm::Align(piece.bytes));
    if (unchanging) {
      load->setMetadata(llvm::LLVMContext::MD_invariant_load,
                        llvm::MDNode::get(ir_.getContext(), {}));
    }
    return load;
  }

  /// A predicate in place of a branch lets the loads of a tile be in flight together.
  llvm::Value* predicated_load(const Piece& piece, bool unchanging) {
    const int words = piece.words();
    llvm::Type* word = register_for(piece);
    std::string text;
    for (int i = 0; i < words; ++i) {
      text += fmt::format("mov.b{} ${}, 0; ", word->getIntegerBitWidth(), i);
    }
    text +=
        fmt::format("@${} ld.{}{}.{} {}, [${}];", words, space_name(piece.pointer),
                    unchanging ? ".nc" : "", piece.suffix(), register_list(0, words), words + 1);
    const Results loaded = assembly(text, word, words, {piece.mask, piece.pointer});
    if (words == 1) return ir_.CreateTrunc(loaded[0], ir_.getIntNTy(8 * piece.bytes));
    llvm::Value* vector = llvm::PoisonValue::get(with_lanes(word, words));
    for (int i = 0; i < words; ++i) vector = ir_.CreateInsertElement(vector, loaded[i], i);
    return vector;
  }

  void store(const MemoryAccess& access, llvm::Value* value) override {
    for (const Piece& piece : split(access)) {
      std::vector<int> picks;
      for (int i = 0; i < piece.lanes; ++i) picks.push_back(piece.first + i);
      llvm::Value* part =
          piece.lanes == 1 ? lane(value, piece.first) : ir_.CreateShuffleVector(value, picks);
      if (piece.mask != nullptr) {
        predicated_store(piece, part);
      } else {
        ir_.CreateAlignedStore(part, piece.pointer, llvm::Align(piece.bytes));
      }
    }
  }

  void predicated_store(const Piece& piece, llvm::Value* value) {
    const int words = piece.words();
    value = ir_.CreateBitCast(value, with_lanes(ir_.getIntNTy(8 * piece.bytes / words), words));
    Results operands{piece.mask, piece.pointer};
    for (int i = 0; i < words; ++i) {
      operands.push_back(ir_.CreateZExt(lane(value, i), register_for(piece)));
    }
    statement(fmt::format("@$0 st.{}.{} [$1], {};", space_name(piece.pointer), piece.suffix(),
                          register_list(2, words)),
              operands);
  }

  Results special(const Instruction& instruction, const Results& operands) override {
    if (const auto* it = instruction.as<in::Mma>()) return mma(it->operand, operands);
    if (const auto* it = instruction.as<in::ShuffleXor>()) return {shuffle(operands[0], it->mask)};
    if (const auto* it = instruction.as<in::LoadMatrix>()) {
      const int count = static_cast<int>(instruction.results.size());
      return assembly(fmt::format("ldmatrix.sync.aligned.m8n8.x{}{}.shared.b16 {}, [${}];", count,
                                  it->transpose ? ".trans" : "", register_list(0, count), count),
                      ir_.getInt32Ty(), count, operands);
    }
    if (instruction.is<in::AtomicAdd>()) {
      return assembly("atom.acq_rel.gpu.global.add.s32 $0, [$1], $2;", ir_.getInt32Ty(), 1,
                      operands);
    }
    if (instruction.is<in::Barrier>()) {
      ir_.CreateIntrinsic(intrinsic::nvvm_barrier_cta_sync_aligned_all, {ir_.getInt32(0)});
    } else if (const auto* copy = instruction.as<in::AsyncCopy>()) {
      async_copy(copy->bytes, operands);
    } else if (instruction.is<in::AsyncCommit>()) {
      statement("cp.async.commit_group;");
    } else if (const auto* wait = instruction.as<in::AsyncWait>()) {
      statement(fmt::format("cp.async.wait_group {};", wait->pending));
    } else if (const auto* prefetch = instruction.as<in::Prefetch>()) {
      statement(fmt::format("prefetch.global.L{} [$0];", prefetch->cache_level), operands);
    } else if (instruction.is<in::LaunchDependents>()) {
      statement("griddepcontrol.launch_dependents;");
    } else {
      expect(instruction.is<in::AwaitPredecessors>(), "PTX has every instruction");
      statement("griddepcontrol.wait;");
      has_awaited_ = true;
    }
    return {};
  }

  /// The exact division branches, and so keeps neighbouring elements from overlapping.
  llvm::Value* divide(llvm::Value* a, llvm::Value* b) override {
    if (!kernel_.loose_division || !a->getType()->getScalarType()->isFloatTy()) {
      return ir_.CreateFDiv(a, b);
    }
    llvm::Value* result = a;
    for (int i = 0; i < lane_count(a->getType()); ++i) {
      llvm::Value* part = ir_.CreateIntrinsic(intrinsic::nvvm_div_full, {lane(a, i), lane(b, i)});
      result = a->getType()->isVectorTy() ? ir_.CreateInsertElement(result, part, i) : part;
    }
    return result;
  }

  llvm::Value* shuffle(llvm::Value* value, int mask) {
    llvm::Value* all_threads = ir_.getInt32(0xffffffff);
    llvm::Value* last_lane = ir_.getInt32(31);
    llvm::Value* bits = ir_.CreateBitCast(value, ir_.getInt32Ty());
    return ir_.CreateBitCast(
        ir_.CreateIntrinsic(intrinsic::nvvm_shfl_sync_bfly_i32,
                            {all_threads, bits, ir_.getInt32(mask), last_lane}),
        value->getType());
  }

  void async_copy(int bytes, Results operands) {
    const bool conditional = operands.size() > 2;
    if (conditional) operands[2] = ir_.CreateNot(operands[2]);  // PTX asks when to write zeros
    // Only the widest copy can pass the first-level cache by.
    statement(fmt::format("cp.async.{}.shared.global [$0], [$1], {}{};",
                          bytes == widest_access ? "cg" : "ca", bytes, conditional ? ", $2" : ""),
              operands);
  }

  Results mma(DType operand, const Results& operands) {
    const char* form = nullptr;
    switch (operand) {
      case DType::f16: form = "m16n8k16.row.col.f32.f16.f16.f32"; break;
      case DType::bf16: form = "m16n8k16.row.col.f32.bf16.bf16.f32"; break;
      case DType::f32: form = "m16n8k8.row.col.f32.tf32.tf32.f32"; break;
      case DType::i8: form = "m16n8k32.row.col.s32.s8.s8.s32"; break;
      default: bug("no mma takes {}", to_string(operand));
    }
    return assembly(fmt::format("mma.sync.aligned.{} {}, {}, {}, {};", form, register_list(0, 4),
                                register_list(4, 4), register_list(8, 2), register_list(10, 4)),
                    operands.back()->getType(), 4, operands);
  }

  /// Inline assembly that keeps its place among memory accesses. Its results are $0 and up, and
  /// its operands follow.
  Results assembly(const std::string& text, llvm::Type* result, int count,
                   const Results& operands) {
    std::string constraints;
    for (int i = 0; i < count; ++i) constraints += fmt::format("={},", constraint(result));
    std::vector<llvm::Type*> types;
    for (llvm::Value* operand : operands) {
      types.push_back(operand->getType());
      constraints += fmt::format("{},", constraint(operand->getType()));
    }
    llvm::Type* returned =
        count > 1 ? llvm::StructType::get(ir_.getContext(), std::vector(count, result)) : result;
    llvm::CallInst* call =
        ir_.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(returned, types, false), text,
                                            constraints + "~{memory}", true),
                       operands);
    call->setConvergent();
    Results results;
    for (int i = 0; i < count; ++i) {
      results.push_back(count > 1 ? ir_.CreateExtractValue(call, i) : call);
    }
    return results;
  }

  void statement(const std::string& text, const Results& operands = {}) {
    assembly(text, ir_.getVoidTy(), 0, operands);
  }

  char constraint(llvm::Type* type) const {
    if (type->isFloatTy()) return 'f';
    switch (module().getDataLayout().getTypeSizeInBits(type)) {
      case 1: return 'b';
      case 16: return 'h';
      case 32: return 'r';
      default: return 'l';
    }
  }

  /// PTX has no 8-bit registers.
  llvm::Type* register_for(const Piece& piece) { return ir_.getIntNTy(piece.bytes < 4 ? 16 : 32); }

  llvm::Value* lane(llvm::Value* value, int position) {
    return value->getType()->isVectorTy() ? ir_.CreateExtractElement(value, position) : value;
  }

  static const char* space_name(const llvm::Value* pointer) {
    return pointer->getType()->getPointerAddressSpace() == shared_space ? "shared" : "global";
  }

  std::vector<bool> unchanging_;  // for each parameter
  bool has_awaited_ = false;
};

}  // namespace

void lower_for_ptx(const Kernel& kernel, const std::string& symbol, const Target& /*target*/,
                   llvm::Module& module) {
  PtxLowering(kernel, declare(kernel, symbol, module)).run();
}

}  // namespace ingot
