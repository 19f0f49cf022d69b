#include "emitters/llvm/lowering.h"

#include <llvm/IR/Module.h>

#include "ir/error.h"

namespace ingot {

namespace in = instruction;
namespace intrinsic = llvm::Intrinsic;

Lowering::Lowering(const Kernel& kernel, llvm::Function* function, int fused_bits)
    : kernel_(kernel),
      function_(function),
      ir_(function->getContext()),
      fused_bits_(fused_bits),
      values_(kernel.types.size()),
      parameter_of_(kernel.types.size(), -1) {
  function->setDoesNotThrow();
  function->addFnAttr("no-builtins");
  ir_.SetInsertPoint(new_block());
}

void Lowering::run() {
  lower(kernel_.body);
  ir_.CreateRetVoid();
}

llvm::Type* Lowering::memory_type(const Type& type) {
  if (type.is_pointer()) return pointer_type(type.space);
  if (type.element == DType::f32) return with_lanes(ir_.getFloatTy(), type.lanes);
  if (type.element == DType::f64) return with_lanes(ir_.getDoubleTy(), type.lanes);
  return with_lanes(ir_.getIntNTy(8 * bytes(type.element)), type.lanes);
}

llvm::Type* Lowering::register_type(const Type& type) {
  return type.element == DType::boolean ? with_lanes(ir_.getInt1Ty(), type.lanes)
                                        : memory_type(type);
}

llvm::Value* Lowering::to_memory(llvm::Value* value, const Type& type) {
  return type.element == DType::boolean ? ir_.CreateZExt(value, memory_type(type)) : value;
}

llvm::Value* Lowering::from_memory(llvm::Value* value, const Type& type) {
  return type.element == DType::boolean ? ir_.CreateIsNotNull(value) : value;
}

llvm::BasicBlock* Lowering::new_block() {
  return llvm::BasicBlock::Create(ir_.getContext(), "", function_);
}

Lowering::Results Lowering::lookup(const Values& values) const {
  Results found;
  for (const Value value : values) found.push_back(values_.at(value.number));
  return found;
}

Lowering::Results Lowering::lower(const Block& block) {
  for (const Instruction& instruction : block.instructions) {
    const Results results = lower(instruction);
    expect(results.size() == instruction.results.size(), "an instruction gives all its results");
    for (size_t i = 0; i < results.size(); ++i) values_[instruction.results[i].number] = results[i];
  }
  return lookup(block.yields);
}

Lowering::Results Lowering::lower(const Instruction& instruction) {
  const Results operands = lookup(instruction.operands);
  const Value result = instruction.results.empty() ? Value{} : instruction.results[0];
  if (instruction.is<in::Compute>()) return {compute(instruction, operands)};
  if (instruction.is<in::Loop>()) return loop(instruction, operands);
  if (instruction.is<in::Branch>()) return branch(instruction, operands[0]);
  if (const auto* it = instruction.as<in::Swizzle>()) return {swizzle(it->picks, operands)};
  if (const auto* it = instruction.as<in::Literal>()) {
    return {literal(it->value, kernel_.type(result))};
  }
  if (const auto* it = instruction.as<in::Builtin>()) {
    if (it->kind == in::Builtin::Kind::argument) parameter_of_[result.number] = it->number;
    return {builtin(*it)};
  }
  if (instruction.is<in::Advance>()) {
    parameter_of_[result.number] = parameter_of(instruction.operands[0]);
    llvm::Type* offset = module().getDataLayout().getIndexType(operands[0]->getType());
    return {ir_.CreatePtrAdd(operands[0], ir_.CreateSExtOrTrunc(operands[1], offset))};
  }
  if (const auto* it = instruction.as<in::Load>()) {
    const Type& type = kernel_.type(result);
    return {from_memory(load(access(instruction, type, it->alignment, 1)), type)};
  }
  if (const auto* it = instruction.as<in::Store>()) {
    const Type& type = kernel_.type(instruction.operands[1]);
    store(access(instruction, type, it->alignment, 2), to_memory(operands[1], type));
    return {};
  }
  return special(instruction, operands);
}

Lowering::MemoryAccess Lowering::access(const Instruction& instruction, const Type& type,
                                        int alignment, size_t mask_position) {
  const Results operands = lookup(instruction.operands);
  return {.source = instruction.operands[0],
          .pointer = operands[0],
          .type = memory_type(type),
          .mask = mask_position < operands.size() ? operands[mask_position] : nullptr,
          .alignment = llvm::commonAlignment(llvm::Align(64),
                                             alignment > 0 ? alignment : bytes(type.element))};
}

/// The test comes last, and an inequality: the form that the back ends' loop passes expect.
Lowering::Results Lowering::loop(const Instruction& instruction, const Results& operands) {
  const Block& body = instruction.blocks[0];
  llvm::Value* end = operands[1];
  llvm::Value* enters = ir_.CreateICmpSLT(operands[0], end);
  const bool may_skip = enters != ir_.getTrue();
  llvm::BasicBlock* before = ir_.GetInsertBlock();
  llvm::BasicBlock* head = new_block();
  llvm::BasicBlock* after = new_block();
  if (may_skip) {
    ir_.CreateCondBr(enters, head, after);
  } else {
    ir_.CreateBr(head);
  }

  ir_.SetInsertPoint(head);
  Results initial = operands;
  initial.erase(initial.begin() + 1);
  std::vector<llvm::PHINode*> arguments;
  for (size_t i = 0; i < initial.size(); ++i) {
    arguments.push_back(ir_.CreatePHI(initial[i]->getType(), 2));
    arguments[i]->addIncoming(initial[i], before);
    values_[body.arguments[i].number] = arguments[i];
  }
  Results next = lower(body);
  next.insert(next.begin(),
              ir_.CreateNSWAdd(arguments[0], llvm::ConstantInt::get(end->getType(), 1)));
  llvm::BasicBlock* last = ir_.GetInsertBlock();
  for (size_t i = 0; i < next.size(); ++i) arguments[i]->addIncoming(next[i], last);
  ir_.CreateCondBr(ir_.CreateICmpNE(next[0], end), head, after);

  after->moveAfter(last);
  ir_.SetInsertPoint(after);
  Results results;
  for (size_t i = 1; i < next.size(); ++i) {
    llvm::PHINode* result = ir_.CreatePHI(next[i]->getType(), 2);
    result->addIncoming(next[i], last);
    if (may_skip) result->addIncoming(initial[i], before);
    results.push_back(result);
  }
  return results;
}

Lowering::Results Lowering::branch(const Instruction& instruction, llvm::Value* condition) {
  const std::array<llvm::BasicBlock*, 2> arms{new_block(), new_block()};
  llvm::BasicBlock* after = new_block();
  ir_.CreateCondBr(condition, arms[0], arms[1]);

  ir_.SetInsertPoint(after);
  Results results;
  for (const Value result : instruction.results) {
    results.push_back(ir_.CreatePHI(register_type(kernel_.type(result)), 2));
  }
  for (size_t arm = 0; arm < arms.size(); ++arm) {
    arms[arm]->moveAfter(&function_->back());
    ir_.SetInsertPoint(arms[arm]);
    const Results yields = lower(instruction.blocks[arm]);
    for (size_t i = 0; i < results.size(); ++i) {
      llvm::cast<llvm::PHINode>(results[i])->addIncoming(yields[i], ir_.GetInsertBlock());
    }
    ir_.CreateBr(after);
  }
  after->moveAfter(ir_.GetInsertBlock());
  ir_.SetInsertPoint(after);
  return results;
}

llvm::Value* Lowering::literal(const Scalar& scalar, const Type& type) {
  const Type one{type.element};
  llvm::Value* bits = ir_.getIntN(8 * bytes(type.element), scalar.bits);
  llvm::Value* value = from_memory(ir_.CreateBitCast(bits, memory_type(one)), one);
  return type.lanes == 1 ? value : ir_.CreateVectorSplat(type.lanes, value);
}

llvm::Value* Lowering::swizzle(const std::vector<int>& picks, const Results& operands) {
  const int lanes = static_cast<int>(picks.size());
  llvm::Type* first_type = operands[0]->getType();
  if (lanes > 1 && operands.size() == 1 && !first_type->isVectorTy()) {
    return ir_.CreateVectorSplat(lanes, operands[0]);
  }
  if (lanes > 1 && operands.size() == 2 && first_type->isVectorTy() &&
      first_type == operands[1]->getType()) {
    return ir_.CreateShuffleVector(operands[0], operands[1], picks);
  }

  // LLVM shuffles two vectors of one type, so each operand is moved into place and blended in.
  llvm::Value* result = llvm::PoisonValue::get(with_lanes(first_type->getScalarType(), lanes));
  int offset = 0;
  for (llvm::Value* operand : operands) {
    const int width = lane_count(operand->getType());
    std::vector<int> place(lanes, llvm::PoisonMaskElem);
    std::vector<int> blend(lanes);
    bool blends = false;
    for (int lane = 0; lane < lanes; ++lane) {
      const int pick = picks[lane] - offset;
      blend[lane] = lane;
      if (pick < 0 || pick >= width) continue;
      if (lanes == 1) return width == 1 ? operand : ir_.CreateExtractElement(operand, pick);
      if (width == 1) result = ir_.CreateInsertElement(result, operand, lane);
      place[lane] = pick;
      blend[lane] += lanes;
      blends = width > 1;
    }
    offset += width;
    if (!blends) continue;
    llvm::Value* placed = ir_.CreateShuffleVector(operand, place);
    result = llvm::isa<llvm::PoisonValue>(result) ? placed
                                                  : ir_.CreateShuffleVector(result, placed, blend);
  }
  return result;
}

llvm::Value* Lowering::compute(const Instruction& instruction, const Results& operands) {
  const auto& how = *instruction.as<in::Compute>();
  const Type& from = kernel_.type(instruction.operands[0]);
  const Type& to = kernel_.type(instruction.results[0]);
  if (how.op == Op::select) return ir_.CreateSelect(operands[0], operands[1], operands[2]);
  if (how.op == Op::convert) return convert(operands[0], from, to);
  if (how.op == Op::bitcast) {
    return from_memory(ir_.CreateBitCast(to_memory(operands[0], from), memory_type(to)), to);
  }
  if (!is_float(from.element)) return compute_integer(how, is_signed(from.element), operands);
  expect(operands[0]->getType()->isFPOrFPVectorTy(), "only f32 and f64 are computed with");
  return compute_float(how.op, operands);
}

llvm::Value* Lowering::compute_float(Op op, const Results& operands) {
  llvm::Value* a = operands[0];
  llvm::Value* b = operands.size() > 1 ? operands[1] : nullptr;
  // Given a broadcast on this side, LLVM picks a Helium comparison that is true for a NaN.
  const bool is_helium = module().getTargetTriple().isThumb() && a->getType()->isVectorTy();
  if (is_helium && (op == Op::less || op == Op::less_equal)) {
    b = ir_.CreateArithmeticFence(b, b->getType());
  }
  switch (op) {
    case Op::add: return ir_.CreateFAdd(a, b);
    case Op::subtract: return ir_.CreateFSub(a, b);
    case Op::multiply: return ir_.CreateFMul(a, b);
    case Op::divide: return divide(a, b);
    case Op::fma:
      if (static_cast<int>(a->getType()->getScalarSizeInBits()) > fused_bits_)
        return ir_.CreateFAdd(ir_.CreateFMul(a, b), operands[2]);
      return ir_.CreateIntrinsic(intrinsic::fma, {a->getType()}, operands);
    case Op::min: return ir_.CreateMinimum(a, b);
    case Op::max: return ir_.CreateMaximum(a, b);
    case Op::negate: return ir_.CreateFNeg(a);
    case Op::abs: return ir_.CreateUnaryIntrinsic(intrinsic::fabs, a);
    case Op::sqrt: return ir_.CreateUnaryIntrinsic(intrinsic::sqrt, a);
    case Op::floor: return ir_.CreateUnaryIntrinsic(intrinsic::floor, a);
    case Op::ceil: return ir_.CreateUnaryIntrinsic(intrinsic::ceil, a);
    case Op::round: return ir_.CreateUnaryIntrinsic(intrinsic::roundeven, a);
    case Op::trunc: return ir_.CreateUnaryIntrinsic(intrinsic::trunc, a);
    case Op::equal: return ir_.CreateFCmpOEQ(a, b);
    case Op::less: return ir_.CreateFCmpOLT(a, b);
    case Op::less_equal: return ir_.CreateFCmpOLE(a, b);
    default: bug("{} is not a primitive for floats", info(op).name);
  }
}

llvm::Value* Lowering::compute_integer(const in::Compute& how, bool with_sign,
                                       const Results& operands) {
  llvm::Value* a = operands[0];
  llvm::Value* b = operands.size() > 1 ? operands[1] : nullptr;
  const bool exact = how.no_overflow && with_sign;
  switch (how.op) {
    case Op::add: return ir_.CreateAdd(a, b, "", false, exact);
    case Op::subtract: return ir_.CreateSub(a, b, "", false, exact);
    case Op::multiply: return ir_.CreateMul(a, b, "", false, exact);
    case Op::divide: return with_sign ? ir_.CreateSDiv(a, b) : ir_.CreateUDiv(a, b);
    case Op::remainder: return with_sign ? ir_.CreateSRem(a, b) : ir_.CreateURem(a, b);
    case Op::negate: return ir_.CreateNeg(a, "", exact);
    case Op::abs:
      return with_sign ? ir_.CreateBinaryIntrinsic(intrinsic::abs, a, ir_.getFalse()) : a;
    case Op::min:
      return ir_.CreateBinaryIntrinsic(with_sign ? intrinsic::smin : intrinsic::umin, a, b);
    case Op::max:
      return ir_.CreateBinaryIntrinsic(with_sign ? intrinsic::smax : intrinsic::umax, a, b);
    case Op::bit_and: return ir_.CreateAnd(a, b);
    case Op::bit_or: return ir_.CreateOr(a, b);
    case Op::bit_xor: return ir_.CreateXor(a, b);
    case Op::bit_not: return ir_.CreateNot(a);
    case Op::shift_left: return ir_.CreateShl(a, b, "", false, exact);
    case Op::shift_right: return with_sign ? ir_.CreateAShr(a, b) : ir_.CreateLShr(a, b);
    case Op::equal: return ir_.CreateICmpEQ(a, b);
    case Op::less: return with_sign ? ir_.CreateICmpSLT(a, b) : ir_.CreateICmpULT(a, b);
    case Op::less_equal: return with_sign ? ir_.CreateICmpSLE(a, b) : ir_.CreateICmpULE(a, b);
    default: bug("{} is not a primitive for integers", info(how.op).name);
  }
}

llvm::Value* Lowering::convert(llvm::Value* value, const Type& from, const Type& to) {
  const auto arithmetic_type = [&](const Type& type) {
    if (type.element == DType::f16) return with_lanes(ir_.getHalfTy(), type.lanes);
    if (type.element == DType::bf16) return with_lanes(ir_.getBFloatTy(), type.lanes);
    return register_type(type);
  };
  value = ir_.CreateBitCast(value, arithmetic_type(from));
  if (to.element == DType::boolean) {
    llvm::Value* zero = llvm::Constant::getNullValue(value->getType());
    return is_float(from.element) ? ir_.CreateFCmpUNE(value, zero) : ir_.CreateICmpNE(value, zero);
  }
  llvm::Type* type = arithmetic_type(to);
  const auto cast =
      llvm::CastInst::getCastOpcode(value, is_signed(from.element), type, is_signed(to.element));
  return ir_.CreateBitCast(ir_.CreateCast(cast, value, type), register_type(to));
}

}  // namespace ingot
