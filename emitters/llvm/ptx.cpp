// What a kernel's launch, memory and arithmetic mean in PTX.
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/PatternMatch.h>

#include <bit>

#include "emitters/llvm/lower.h"
#include "emitters/llvm/lowering.h"
#include "emitters/llvm/ptx_assembly.h"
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
  if (kernel.resident_blocks > 0)
    function->addFnAttr("nvvm.minctasm", std::to_string(kernel.resident_blocks));
  return function;
}

class PtxLowering final : public Lowering {
 public:
  PtxLowering(const Kernel& kernel, llvm::Function* function, const GpuTraits& gpu)
      : Lowering(kernel, function, 64),
        assembly_(ir_, gpu.sm),
        unchanging_(kernel.parameters.size(), !kernel.overlaps) {}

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
  /// for earlier kernels, so under programmatic dependent launch a kernel uses them only for what
  /// it reads before that wait.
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
    text += fmt::format("@${} ld.{}{}.{} {}, [${}];", words, space_name(piece.pointer),
                        unchanging ? ".nc" : "", piece.suffix(),
                        PtxAssembly::register_list(0, words), words + 1);
    const Results loaded = assembly_.expression(text, word, words, {piece.mask, piece.pointer});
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
    assembly_.statement(fmt::format("@$0 st.{}.{} [$1], {};", space_name(piece.pointer),
                                    piece.suffix(), PtxAssembly::register_list(2, words)),
                        operands);
  }

  Results special(const Instruction& instruction, const Results& operands) override {
    if (const auto* it = instruction.as<in::ShuffleXor>()) return {shuffle(operands[0], it->mask)};
    if (instruction.is<in::Exp2>()) {
      return {each_lane(operands[0], [&](int i) {
        return ir_.CreateUnaryIntrinsic(intrinsic::nvvm_ex2_approx_ftz, lane(operands[0], i));
      })};
    }
    if (instruction.is<in::Reciprocal>()) {
      return {each_lane(operands[0], [&](int i) {
        return ir_.CreateIntrinsic(intrinsic::nvvm_rcp_approx_ftz_f, {lane(operands[0], i)});
      })};
    }
    if (instruction.is<in::Barrier>()) {
      ir_.CreateIntrinsic(intrinsic::nvvm_barrier_cta_sync_aligned_all, {ir_.getInt32(0)});
      return {};
    }
    if (instruction.is<in::AwaitPredecessors>()) has_awaited_ = true;
    return assembly_.translate(instruction, operands);
  }

  /// The exact division branches, and so keeps neighbouring elements from overlapping.
  llvm::Value* divide(llvm::Value* a, llvm::Value* b) override {
    if (!kernel_.loose || !a->getType()->getScalarType()->isFloatTy()) return ir_.CreateFDiv(a, b);
    return each_lane(a, [&](int i) {
      return ir_.CreateIntrinsic(intrinsic::nvvm_div_full, {lane(a, i), lane(b, i)});
    });
  }

  llvm::Value* convert(llvm::Value* value, const Type& from, const Type& to) override {
    const auto is_byte = [](DType dtype) { return dtype == DType::i8 || dtype == DType::u8; };
    if (from.element == DType::f32 && is_byte(to.element)) return to_bytes(value, to);
    if (is_byte(from.element) && to.element == DType::f32 && from.lanes % 4 == 0)
      return from_bytes(value, from);
    return Lowering::convert(value, from, to);
  }

  llvm::Value* to_bytes(llvm::Value* value, const Type& to) {
    using namespace llvm::PatternMatch;
    const bool rounds = match(value, m_Intrinsic<intrinsic::roundeven>(m_Value(value)));
    const int count = (to.lanes + 3) / 4;
    llvm::Value* words =
        llvm::PoisonValue::get(llvm::FixedVectorType::get(ir_.getInt32Ty(), count));
    for (int word = 0; word < count; ++word) {
      Results floats(4, llvm::ConstantFP::getZero(ir_.getFloatTy()));
      for (int i = 4 * word; i < std::min((4 * word) + 4, to.lanes); ++i)
        floats[i % 4] = lane(value, i);
      words = ir_.CreateInsertElement(
          words, assembly_.pack_bytes(floats, is_signed(to.element), rounds), word);
    }
    llvm::Value* all = ir_.CreateBitCast(words, with_lanes(ir_.getInt8Ty(), 4 * count));
    return each_lane(llvm::PoisonValue::get(register_type(to)),
                     [&](int i) { return lane(all, i); });
  }

  /// A conversion runs at an eighth of the rate of arithmetic. So each byte is put in the last
  /// place of 2^23, which is then subtracted.
  llvm::Value* from_bytes(llvm::Value* value, const Type& from) {
    const bool has_sign = is_signed(from.element);
    llvm::Value* words = ir_.CreateBitCast(value, with_lanes(ir_.getInt32Ty(), from.lanes / 4));
    if (has_sign) words = ir_.CreateXor(words, 0x80808080);
    llvm::Value* base = llvm::ConstantFP::get(ir_.getFloatTy(), 0x1p23 + (has_sign ? 128 : 0));
    return each_lane(llvm::PoisonValue::get(with_lanes(ir_.getFloatTy(), from.lanes)), [&](int i) {
      llvm::Value* bits = ir_.CreateIntrinsic(
          intrinsic::nvvm_prmt,
          {lane(words, i / 4), ir_.getInt32(0x4b000000), ir_.getInt32(0x7650 + (i % 4))});
      return ir_.CreateFSub(ir_.CreateBitCast(bits, ir_.getFloatTy()), base);
    });
  }

  llvm::Value* each_lane(llvm::Value* like, llvm::function_ref<llvm::Value*(int)> compute) {
    if (!like->getType()->isVectorTy()) return compute(0);
    for (int i = 0; i < lane_count(like->getType()); ++i)
      like = ir_.CreateInsertElement(like, compute(i), i);
    return like;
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

  /// PTX has no 8-bit registers.
  llvm::Type* register_for(const Piece& piece) { return ir_.getIntNTy(piece.bytes < 4 ? 16 : 32); }

  llvm::Value* lane(llvm::Value* value, int position) {
    return value->getType()->isVectorTy() ? ir_.CreateExtractElement(value, position) : value;
  }

  static const char* space_name(const llvm::Value* pointer) {
    return pointer->getType()->getPointerAddressSpace() == shared_space ? "shared" : "global";
  }

  PtxAssembly assembly_;
  std::vector<bool> unchanging_;  // for each parameter
  bool has_awaited_ = false;
};

}  // namespace

void lower_for_ptx(const Kernel& kernel, const std::string& symbol, const Target& target,
                   llvm::Module& module) {
  PtxLowering(kernel, declare(kernel, symbol, module), target.gpu).run();
}

}  // namespace ingot
