#include "passes/schedule/math/apply.h"

#include <algorithm>

#include "ir/error.h"
#include "passes/schedule/math/functions.h"

namespace ingot {
namespace {

using math::Lanes;

Lanes as_it_stands(Op op, const std::vector<Lanes>& x) {
  Values operands;
  for (const Lanes& operand : x) operands.push_back(operand.value);
  return x[0].with(x[0].builder->compute(op, operands));
}

Lanes apply_to_floats(Op op, const std::vector<Lanes>& x) {
  switch (op) {
    case Op::remainder: return math::fmod(x[0], x[1]);
    case Op::min:
    case Op::max: return math::extreme(op, x[0], x[1]);
    case Op::floor:
    case Op::ceil:
    case Op::round:
    case Op::trunc: return math::round_to_integer(op, x[0]);
    case Op::exp: return math::exp(x[0]);
    case Op::expm1: return math::expm1(x[0]);
    case Op::log: return math::log(x[0]);
    case Op::log1p: return math::log1p(x[0]);
    case Op::pow: return math::pow(x[0], x[1]);
    case Op::tanh: return math::tanh(x[0]);
    case Op::sigmoid: return math::sigmoid(x[0]);
    case Op::erf: return math::erf(x[0]);
    case Op::sin: return math::sin(x[0]);
    case Op::cos: return math::cos(x[0]);
    case Op::atan: return math::atan(x[0]);
    default: return as_it_stands(op, x);
  }
}

Lanes apply_to_integers(Op op, const std::vector<Lanes>& x) {
  switch (op) {
    case Op::divide:
    case Op::remainder: return math::divide_integers(op, x[0], x[1]);
    case Op::shift_left:
    case Op::shift_right: return math::shift(op, x[0], x[1]);
    case Op::multiply_high: return math::multiply_high(x[0], x[1], x[2]);
    case Op::requantize_double_rounding:
    case Op::requantize_single_rounding: return math::requantize(op, x[0], x[1], x[2]);
    default: return as_it_stands(op, x);
  }
}

}  // namespace

Value apply(Builder& b, const Target& target, Op op, Values operands, DType result) {
  expect(std::ssize(operands) == info(op).arity, "an operation has all its operands");
  if (op == Op::select) return b.compute(op, std::move(operands));
  if (op == Op::bitcast) return b.bitcast(operands[0], result);
  if (op == Op::convert) return math::convert({&b, &target, operands[0]}, result).value;

  const DType dtype = b.type(operands[0]).element;
  const bool is_half = dtype == DType::f16 || dtype == DType::bf16;
  int lanes = 1;
  for (const Value operand : operands) lanes = std::max(lanes, b.type(operand).lanes);
  std::vector<Lanes> x;
  for (Value operand : operands) {
    if (is_half) operand = apply_convert(b, target, operand, DType::f32);
    x.push_back({&b, &target, b.broadcast(operand, lanes)});
  }
  const Lanes y = is_float(dtype) ? apply_to_floats(op, x) : apply_to_integers(op, x);
  return is_half && !info(op).gives_boolean ? math::convert(y, dtype).value : y.value;
}

}  // namespace ingot
