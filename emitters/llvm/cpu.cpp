// What a kernel's launch, memory and integer products mean on a CPU.
#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsARM.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>

#include <algorithm>
#include <map>

#include "emitters/llvm/lower.h"
#include "emitters/llvm/lowering.h"
#include "ir/error.h"

namespace ingot {
namespace {

namespace in = instruction;
namespace intrinsic = llvm::Intrinsic;

enum ArgumentPosition : uint8_t { arguments, counters, tile_begin, tile_end, scratch };

llvm::Function* declare(const std::string& symbol, const CpuTraits& cpu, llvm::Module& module) {
  llvm::LLVMContext& context = module.getContext();
  llvm::Type* pointer = llvm::PointerType::get(context, 0);
  llvm::Type* i32 = llvm::Type::getInt32Ty(context);
  auto* type = llvm::FunctionType::get(llvm::Type::getVoidTy(context),
                                       {pointer, pointer, i32, i32, pointer}, false);
  auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, symbol, module);
  function->setVisibility(llvm::Function::HiddenVisibility);
  function->addFnAttr("tune-cpu", cpu.tune);
  function->addFnAttr("prefer-vector-width", std::to_string(8 * cpu.vector_bytes));
  // A large frame must not step over a thread's guard page.
  function->addFnAttr("probe-stack", "inline-asm");
  // Windows, and an interrupt on bare metal, may overwrite what lies below the stack pointer.
  function->addFnAttr(llvm::Attribute::NoRedZone);
  // Landing pads and signed return addresses, which older processors take for no-ops, let a program
  // that links the kernels keep its control-flow protection.
  if (module.getTargetTriple().isX86())
    module.setModuleFlag(llvm::Module::Override, "cf-protection-branch", 1);
  if (module.getTargetTriple().isAArch64()) {
    function->addFnAttr("branch-target-enforcement");
    function->addFnAttr("sign-return-address", "non-leaf");
  }
  if (cpu.tune == "cortex-m85") function->addFnAttr("branch-target-enforcement");
  return function;
}

class CpuLowering final : public Lowering {
 public:
  CpuLowering(const Kernel& kernel, llvm::Function* function, const CpuTraits& cpu)
      : Lowering(kernel, function, cpu.fma ? cpu.pointer_bits : 0),
        masks_are_vectors_(std::ranges::count(cpu.features, "avx") >
                           std::ranges::count(cpu.features, "avx512f")),
        cpu_(cpu) {}

  /// A kernel configures AMX's registers for itself, and leaves them released, so that the caller
  /// may use them otherwise and the system need not save them.
  void run_with_amx() {
    std::array<uint8_t, 64> configuration{1};  // palette 1
    for (int tile = 0; tile < amx_registers; ++tile) {
      configuration[16 + (2 * tile)] = amx_row_bytes;
      configuration[48 + tile] = amx_rows;
    }
    llvm::Constant* bytes = llvm::ConstantDataArray::get(ir_.getContext(), configuration);
    ir_.CreateIntrinsic(intrinsic::x86_ldtilecfg, {add_constant(bytes, llvm::Align(64))});
    run();
    ir_.SetInsertPoint(ir_.GetInsertBlock()->getTerminator());
    ir_.CreateIntrinsic(intrinsic::x86_tilerelease, {});
  }

 private:
  llvm::GlobalVariable* add_constant(llvm::Constant* value, llvm::Align alignment) {
    auto* constant = new llvm::GlobalVariable(module(), value->getType(), true,
                                              llvm::GlobalValue::PrivateLinkage, value);
    constant->setUnnamedAddr(llvm::GlobalValue::UnnamedAddr::Global);
    constant->setAlignment(alignment);
    return constant;
  }

  llvm::Type* pointer_type(AddressSpace /*space*/) override { return ir_.getPtrTy(); }

  llvm::Value* builtin(const in::Builtin& builtin) override {
    using Kind = in::Builtin::Kind;
    switch (builtin.kind) {
      case Kind::argument: return element(arguments, ir_.getPtrTy(), builtin.number);
      case Kind::counter: return element(counters, ir_.getInt32Ty(), builtin.number);
      case Kind::tile_begin: return function_->getArg(tile_begin);
      case Kind::tile_end: return function_->getArg(tile_end);
      case Kind::scratch: return function_->getArg(scratch);
      default: bug("kernel {} asks a CPU for a GPU's launch", kernel_.name);
    }
  }

  llvm::Value* element(ArgumentPosition array, llvm::Type* type, int position) {
    return ir_.CreateLoad(type, ir_.CreateConstGEP1_32(type, function_->getArg(array), position));
  }

  /// A microcontroller has too few registers for the further pointers that LLVM's loop passes would
  /// make of one base and many constant offsets. They cannot see through a `freeze` of the base.
  MemoryAccess anchored(MemoryAccess access) {
    if (!cpu_.microcontroller) return access;
    llvm::APInt offset(cpu_.pointer_bits, 0);
    auto* base = llvm::dyn_cast<llvm::GetElementPtrInst>(
        access.pointer->stripAndAccumulateConstantOffsets(module().getDataLayout(), offset, true));
    if (base == nullptr) return access;
    llvm::Instruction*& anchor = anchors_[base];
    if (anchor == nullptr) {
      anchor = new llvm::FreezeInst(base);
      anchor->insertAfter(base);
    }
    access.pointer = ir_.CreatePtrAdd(anchor, ir_.getInt(offset));
    return access;
  }

  llvm::Value* load(const MemoryAccess& given) override {
    const MemoryAccess access = anchored(given);
    if (access.mask == nullptr) {
      return ir_.CreateAlignedLoad(access.type, access.pointer, access.alignment);
    }
    if (access.mask->getType()->isVectorTy()) {
      if (masks_are_vectors_ && access.type->getScalarSizeInBits() >= 32 &&
          !llvm::isa<llvm::Constant>(access.mask)) {
        return load_by_registers(access);
      }
      return ir_.CreateMaskedLoad(access.type, access.pointer, access.alignment, access.mask,
                                  llvm::Constant::getNullValue(access.type));
    }
    // An ESP32 reads only whole words from where code lies, so it cannot have its zeros there.
    if (module().getTargetTriple().isRISCV32()) {
      llvm::Value* any = ir_.CreateAlignedLoad(access.type, divert(access, sink(access.type)),
                                               diverted_alignment(access));
      return ir_.CreateSelect(access.mask, any, llvm::Constant::getNullValue(access.type));
    }
    return ir_.CreateAlignedLoad(access.type, divert(access, zeros(access.type)),
                                 diverted_alignment(access));
  }

  /// With AVX, LLVM 22 loads a whole register if it finds late that its part of a mask is all
  /// false. So each register's mask passes through an empty `asm`, which LLVM cannot see into.
  llvm::Value* load_by_registers(const MemoryAccess& access) {
    const unsigned width = access.type->getScalarSizeInBits();
    const unsigned lanes = llvm::cast<llvm::FixedVectorType>(access.type)->getNumElements();
    const unsigned each = (lanes * width <= 128 ? 128 : 256) / width;
    auto* type = llvm::FixedVectorType::get(access.type->getScalarType(), each);
    auto* words = llvm::VectorType::getInteger(type);
    auto* hide =
        llvm::InlineAsm::get(llvm::FunctionType::get(words, {words}, false), "", "=x,0", false);
    llvm::SmallVector<llvm::Value*> parts;
    for (unsigned first = 0; first < lanes; first += each) {
      llvm::SmallVector<int> picks;
      for (unsigned lane = first; lane < first + each; ++lane)
        picks.push_back(std::min(lane, lanes));
      llvm::Value* none = llvm::Constant::getNullValue(access.mask->getType());
      llvm::CallInst* mask = ir_.CreateCall(
          hide, ir_.CreateSExt(ir_.CreateShuffleVector(access.mask, none, picks), words));
      mask->setDoesNotAccessMemory();
      const unsigned offset = first * width / 8;
      parts.push_back(ir_.CreateMaskedLoad(
          type, ir_.CreateConstGEP1_32(ir_.getInt8Ty(), access.pointer, offset),
          llvm::commonAlignment(access.alignment, offset), ir_.CreateIsNeg(mask),
          llvm::Constant::getNullValue(type)));
    }
    llvm::Value* all = parts.size() == 1 ? parts[0] : llvm::concatenateVectors(ir_, parts);
    return ir_.CreateShuffleVector(all, llvm::createSequentialMask(0, lanes, 0));
  }

  void store(const MemoryAccess& given, llvm::Value* value) override {
    const MemoryAccess access = anchored(given);
    if (access.mask == nullptr) {
      ir_.CreateAlignedStore(value, access.pointer, access.alignment);
    } else if (access.mask->getType()->isVectorTy()) {
      ir_.CreateMaskedStore(value, access.pointer, access.alignment, access.mask);
    } else {
      ir_.CreateAlignedStore(value, divert(access, sink(access.type)), diverted_alignment(access));
    }
  }

  /// A scalar mask chooses between the address and a harmless one, which needs no branch.
  llvm::Value* divert(const MemoryAccess& access, llvm::Value* harmless) {
    llvm::Value* pointer = ir_.CreateSelect(access.mask, access.pointer, harmless);
    if (auto* select = llvm::dyn_cast<llvm::SelectInst>(pointer)) {
      select->setMetadata(llvm::LLVMContext::MD_unpredictable,
                          llvm::MDBuilder(ir_.getContext()).createUnpredictable());
    }
    return pointer;
  }

  /// More would make the function realign its stack.
  static llvm::Align harmless_alignment() { return llvm::Align(16); }
  static llvm::Align diverted_alignment(const MemoryAccess& access) {
    return std::min(access.alignment, harmless_alignment());
  }

  /// As bytes, since LLVM would align a vector to its whole size.
  llvm::Type* storage_for(llvm::Type* type) {
    return llvm::ArrayType::get(ir_.getInt8Ty(), module().getDataLayout().getTypeStoreSize(type));
  }

  llvm::Value* zeros(llvm::Type* type) {
    llvm::Type* storage = storage_for(type);
    llvm::GlobalVariable*& constant = zeros_[storage];
    if (constant == nullptr) {
      const llvm::Align within_a_line =
          llvm::commonAlignment(llvm::Align(64), storage->getArrayNumElements());
      constant = add_constant(llvm::Constant::getNullValue(storage),
                              std::max(harmless_alignment(), within_a_line));
    }
    return constant;
  }

  llvm::Value* sink(llvm::Type* type) {
    llvm::Type* storage = storage_for(type);
    llvm::AllocaInst*& slot = sinks_[storage];
    if (slot == nullptr) {
      slot = new llvm::AllocaInst(storage, 0, nullptr, harmless_alignment());
      slot->insertInto(&function_->front(), function_->front().begin());
    }
    return slot;
  }

  Results special(const Instruction& instruction, const Results& operands) override {
    if (const auto* product = instruction.as<in::Dot>()) return {dot(product->row, operands)};
    if (amx(instruction, operands)) return {};
    if (instruction.is<in::LookUp>()) return {look_up(operands[0], operands[1])};
    if (instruction.is<in::MultiplyHigh>()) return {multiply_high(operands)};
    if (const auto* widen = instruction.as<in::WidenBytes>())
      return {widen_bytes(operands[0], widen->odd)};
    if (instruction.is<in::AtomicAdd>()) {
      return {ir_.CreateAtomicRMW(llvm::AtomicRMWInst::Add, operands[0], operands[1],
                                  llvm::Align(4), llvm::AtomicOrdering::AcquireRelease)};
    }
    if (instruction.is<in::Barrier>()) {
      // For these, LLVM gathers neighbouring loads, whatever that does to the registers.
      if (module().getTargetTriple().isX86() || module().getTargetTriple().isThumb())
        ir_.CreateFence(llvm::AtomicOrdering::AcquireRelease, llvm::SyncScope::SingleThread);
      return {};
    }
    const auto* prefetch = instruction.as<in::Prefetch>();
    if (prefetch == nullptr) bug("kernel {} gives a CPU a GPU's instruction", kernel_.name);
    llvm::Value* for_reading = ir_.getInt32(0);
    llvm::Value* locality = ir_.getInt32(4 - prefetch->cache_level);
    llvm::Value* as_data = ir_.getInt32(1);
    ir_.CreateIntrinsic(intrinsic::prefetch, {ir_.getPtrTy()},
                        {operands[0], for_reading, locality, as_data});
    return {};
  }

  /// Says whether the instruction is one of AMX's.
  bool amx(const Instruction& instruction, const Results& operands) {
    using namespace intrinsic;
    const auto call = [&](ID id, std::initializer_list<int> tiles) {
      Results arguments;
      for (const int tile : tiles) arguments.push_back(ir_.getInt8(tile));
      arguments.append(operands);
      ir_.CreateIntrinsic(id, arguments);
      return true;
    };
    if (const auto* it = instruction.as<in::AmxZero>()) return call(x86_tilezero, {it->tile});
    if (const auto* it = instruction.as<in::AmxStore>()) return call(x86_tilestored64, {it->tile});
    if (const auto* it = instruction.as<in::AmxLoad>()) return call(x86_tileloadd64, {it->tile});
    const auto* it = instruction.as<in::AmxDot>();
    // LLVM names these intrinsics as the table does.
    return it != nullptr && call(lookupIntrinsicID(fmt::format("llvm.x86.{}", it->row.name)),
                                 {it->sums, it->a, it->b});
  }

  llvm::Value* dot(const MatrixInstruction& row, const Results& operands) {
    const auto as = [&](llvm::Value* words, DType dtype) {
      llvm::Type* element = ir_.getIntNTy(bits(dtype));
      if (is_float(dtype)) element = dtype == DType::bf16 ? ir_.getBFloatTy() : ir_.getHalfTy();
      const auto size = static_cast<int>(words->getType()->getPrimitiveSizeInBits());
      return ir_.CreateBitCast(words, with_lanes(element, size / bits(dtype)));
    };
    const auto by_width = [&](intrinsic::ID xmm, intrinsic::ID ymm, intrinsic::ID zmm) {
      return cpu_.vector_bytes == 16 ? xmm : cpu_.vector_bytes == 32 ? ymm : zmm;
    };
    llvm::Value* sums = operands[0];
    llvm::Value* b = as(operands[2], row.b);
    llvm::Value* a = as(operands[1], row.a);
    expect(lane_count(sums->getType()) == row.m * row.n, "a dot product has its row's shape");
    using namespace intrinsic;
    switch (row.opcode) {
      case MatrixOpcode::pmaddwd: {
        const ID id = by_width(x86_sse2_pmadd_wd, x86_avx2_pmadd_wd, x86_avx512_pmaddw_d_512);
        return accumulate(sums, ir_.CreateIntrinsic(id, {b, a}));
      }
      case MatrixOpcode::pmaddubsw: {
        const ID id =
            by_width(x86_ssse3_pmadd_ub_sw_128, x86_avx2_pmadd_ub_sw, x86_avx512_pmaddubs_w_512);
        return accumulate(sums, ir_.CreateIntrinsic(id, {a, b}));
      }
      case MatrixOpcode::vpdpbusd: {
        const ID id =
            by_width(x86_avx512_vpdpbusd_128, x86_avx512_vpdpbusd_256, x86_avx512_vpdpbusd_512);
        return ir_.CreateIntrinsic(id, {sums, a, b});
      }
      case MatrixOpcode::vdpbf16ps:
        return ir_.CreateIntrinsic(x86_avx512bf16_dpbf16ps_512, {sums, b, a});
      case MatrixOpcode::sdot:
        return ir_.CreateIntrinsic(aarch64_neon_sdot, {sums->getType(), a->getType()},
                                   {sums, b, a});
      case MatrixOpcode::smmla:
      case MatrixOpcode::usmmla:
        return ir_.CreateIntrinsic(is_signed(row.a) ? aarch64_neon_smmla : aarch64_neon_usmmla,
                                   {sums->getType(), a->getType()}, {sums, a, b});
      case MatrixOpcode::bfmmla: return ir_.CreateIntrinsic(aarch64_neon_bfmmla, {sums, a, b});
      case MatrixOpcode::fmla_f16:
        return ir_.CreateBitCast(
            ir_.CreateIntrinsic(intrinsic::fma, {b->getType()},
                                {b, lane_of_halves(operands[1]), as(sums, row.sums)}),
            sums->getType());
      case MatrixOpcode::smlad:
        if (sums == ir_.getInt32(0))  // which would take a register
          return ir_.CreateIntrinsic(arm_smuad, {operands[2], operands[1]});
        return ir_.CreateIntrinsic(arm_smlad, {operands[2], operands[1], sums});
      case MatrixOpcode::vmladava: {
        llvm::Value* no = ir_.getInt32(0);  // not unsigned, not subtracting, not exchanging
        return ir_.CreateIntrinsic(arm_mve_vmldava, {a->getType()}, {no, no, no, sums, b, a});
      }
      default: bug("kernel {} has {} as a dot product of vectors", kernel_.name, row.name);
    }
  }

  /// The instruction picks a lane by itself, but LLVM sees that only if the broadcast is of floats.
  llvm::Value* lane_of_halves(llvm::Value* broadcast) {
    auto* lane = llvm::cast<llvm::ExtractElementInst>(llvm::getSplatValue(broadcast));
    const int lanes = lane_count(broadcast->getType());
    llvm::Value* halves =
        ir_.CreateBitCast(lane->getVectorOperand(), with_lanes(ir_.getHalfTy(), lanes));
    return ir_.CreateVectorSplat(lanes, ir_.CreateExtractElement(halves, lane->getIndexOperand()));
  }

  /// LLVM would regroup a chain of these additions into a tree, and run out of registers. It cannot
  /// see through an empty `asm`.
  llvm::Value* accumulate(llvm::Value* sums, llvm::Value* products) {
    llvm::Type* type = sums->getType();
    auto* hide =
        llvm::InlineAsm::get(llvm::FunctionType::get(type, {type}, false), "", "=v,0", false);
    llvm::CallInst* result = ir_.CreateCall(hide, ir_.CreateAdd(sums, products));
    result->setDoesNotAccessMemory();
    return result;
  }

  llvm::Value* look_up(llvm::Value* table, llvm::Value* positions) {
    const auto part = [&](int number) {
      llvm::Type* type = with_lanes(ir_.getInt8Ty(), cpu_.vector_bytes);
      return ir_.CreateAlignedLoad(type, ir_.CreateConstGEP1_32(type, table, number),
                                   llvm::Align(1));
    };
    llvm::Type* type = positions->getType();
    if (module().getTargetTriple().isAArch64()) {
      llvm::Value* found = positions;  // a lane stays as it is until its quarter comes
      for (int i = 0; i < 16; i += 4) {
        llvm::Value* within =
            ir_.CreateSub(positions, llvm::ConstantInt::get(type, uint64_t{16} * i));
        found =
            ir_.CreateIntrinsic(intrinsic::aarch64_neon_tbx4, {type},
                                {found, part(i), part(i + 1), part(i + 2), part(i + 3), within});
      }
      return found;
    }
    llvm::Value* wide = ir_.CreateShuffleVector(positions, llvm::createSequentialMask(0, 16, 48));
    const auto half = [&](int first) {
      return ir_.CreateIntrinsic(intrinsic::x86_avx512_vpermi2var_qi_512,
                                 {part(first), wide, part(first + 1)});
    };
    llvm::Value* lower = half(0);
    llvm::Value* upper = half(2);
    return ir_.CreateShuffleVector(ir_.CreateSelect(ir_.CreateIsNeg(wide), upper, lower),
                                   llvm::createSequentialMask(0, 16, 0));
  }

  llvm::Value* widen_bytes(llvm::Value* word, bool odd) {
    // The instruction rotates its operand for nothing.
    if (odd)
      word = ir_.CreateIntrinsic(intrinsic::fshr, {word->getType()}, {word, word, ir_.getInt32(8)});
    return ir_.CreateIntrinsic(intrinsic::arm_sxtb16, {word});
  }

  llvm::Value* multiply_high(const Results& operands) {
    const llvm::Triple& triple = module().getTargetTriple();
    intrinsic::ID multiply = intrinsic::arm_neon_vqrdmulh;
    if (triple.isAArch64()) multiply = intrinsic::aarch64_neon_sqrdmulh;
    if (triple.isThumb()) multiply = intrinsic::arm_mve_vqrdmulh;
    return ir_.CreateIntrinsic(multiply, {operands[0]->getType()}, operands);
  }

  bool masks_are_vectors_;
  const CpuTraits& cpu_;
  std::map<llvm::Type*, llvm::GlobalVariable*> zeros_;
  std::map<llvm::Type*, llvm::AllocaInst*> sinks_;
  std::map<llvm::Value*, llvm::Instruction*> anchors_;
};

}  // namespace

void lower_for_cpu(const Kernel& kernel, const std::string& symbol, const Target& target,
                   llvm::Module& module) {
  CpuLowering lowering(kernel, declare(symbol, target.cpu, module), target.cpu);
  if (kernel.uses_amx) return lowering.run_with_amx();
  lowering.run();
}

}  // namespace ingot
