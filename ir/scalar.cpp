#include "ir/scalar.h"

#include <array>
#include <bit>
#include <limits>

#include "ir/elements.h"
#include "ir/error.h"

namespace ingot {
namespace {

constexpr auto operations = std::to_array<OpInfo>({
    {Op::add, "add", 2, Domain::numbers, false, 1},
    {Op::subtract, "subtract", 2, Domain::numbers, false, 1},
    {Op::multiply, "multiply", 2, Domain::numbers, false, 1},
    {Op::divide, "divide", 2, Domain::numbers, false, 8},
    {Op::remainder, "remainder", 2, Domain::numbers, false, 20},
    {Op::fma, "fma", 3, Domain::floats, false, 1},
    {Op::negate, "negate", 1, Domain::numbers, false, 1},
    {Op::abs, "abs", 1, Domain::numbers, false, 1},
    {Op::min, "min", 2, Domain::numbers, false, 1},
    {Op::max, "max", 2, Domain::numbers, false, 1},
    {Op::sqrt, "sqrt", 1, Domain::floats, false, 8},
    {Op::floor, "floor", 1, Domain::floats, false, 1},
    {Op::ceil, "ceil", 1, Domain::floats, false, 1},
    {Op::round, "round", 1, Domain::floats, false, 1},
    {Op::trunc, "trunc", 1, Domain::floats, false, 1},
    {Op::exp, "exp", 1, Domain::floats, false, 14},
    {Op::expm1, "expm1", 1, Domain::floats, false, 18},
    {Op::log, "log", 1, Domain::floats, false, 20},
    {Op::log1p, "log1p", 1, Domain::floats, false, 28},
    {Op::pow, "pow", 2, Domain::floats, false, 50},
    {Op::tanh, "tanh", 1, Domain::floats, false, 20},
    {Op::sigmoid, "sigmoid", 1, Domain::floats, false, 22},
    {Op::erf, "erf", 1, Domain::floats, false, 22},
    {Op::sin, "sin", 1, Domain::floats, false, 24},
    {Op::cos, "cos", 1, Domain::floats, false, 24},
    {Op::atan, "atan", 1, Domain::floats, false, 26},
    {Op::bit_and, "bit_and", 2, Domain::bitwise, false, 1},
    {Op::bit_or, "bit_or", 2, Domain::bitwise, false, 1},
    {Op::bit_xor, "bit_xor", 2, Domain::bitwise, false, 1},
    {Op::bit_not, "bit_not", 1, Domain::bitwise, false, 1},
    {Op::shift_left, "shift_left", 2, Domain::integers, false, 1},
    {Op::shift_right, "shift_right", 2, Domain::integers, false, 1},
    {Op::equal, "equal", 2, Domain::any, true, 1},
    {Op::less, "less", 2, Domain::numbers, true, 1},
    {Op::less_equal, "less_equal", 2, Domain::numbers, true, 1},
    {Op::select, "select", 3, Domain::any, false, 1},
    {Op::convert, "convert", 1, Domain::any, false, 1},
    {Op::bitcast, "bitcast", 1, Domain::any, false, 0},
    {Op::multiply_high, "multiply_high", 3, Domain::integers, false, 6},
    {Op::requantize_double_rounding, "requantize_double_rounding", 3, Domain::integers, false, 12},
    {Op::requantize_single_rounding, "requantize_single_rounding", 3, Domain::integers, false, 8},
});

constexpr bool is_indexed_by_op() {
  for (size_t i = 0; i < operations.size(); ++i) {
    if (static_cast<size_t>(operations[i].op) != i) return false;
  }
  return true;
}
static_assert(is_indexed_by_op());

const std::byte* memory(const Scalar& scalar) {
  return reinterpret_cast<const std::byte*>(&scalar.bits);
}

Scalar converted(const Scalar& value, DType dtype) {
  Scalar result{dtype};
  convert_elements(value.dtype, memory(value), dtype, reinterpret_cast<std::byte*>(&result.bits),
                   1);
  return result;
}

}  // namespace

Scalar Scalar::of(DType dtype, double value) {
  return converted({DType::f64, std::bit_cast<uint64_t>(value)}, dtype);
}

Scalar Scalar::of_integer(DType dtype, int64_t value) {
  return converted({DType::i64, static_cast<uint64_t>(value)}, dtype);
}

double Scalar::as_double() const {
  return std::bit_cast<double>(converted(*this, DType::f64).bits);
}

int64_t Scalar::as_integer() const {
  return static_cast<int64_t>(converted(*this, DType::i64).bits);
}

const OpInfo& info(Op op) { return operations.at(static_cast<size_t>(op)); }

std::optional<Op> parse_op(std::string_view name) {
  for (const OpInfo& operation : operations) {
    if (operation.name == name) return operation.op;
  }
  return std::nullopt;
}

bool accepts(Op op, DType operand) {
  if (is_storage_only(operand)) return op == Op::select || op == Op::bitcast;
  if (op == Op::multiply_high || op == Op::requantize_double_rounding ||
      op == Op::requantize_single_rounding) {
    return operand == DType::i32;
  }
  switch (info(op).domain) {
    case Domain::any: return true;
    case Domain::numbers: return operand != DType::boolean;
    case Domain::floats: return is_float(operand);
    case Domain::integers: return is_integer(operand);
    case Domain::bitwise: return !is_float(operand);
  }
  return false;
}

Scalar evaluate(Op op, DType result, std::span<const Scalar> operands) {
  expect(std::ssize(operands) == info(op).arity, "an operation has all its operands");
  std::array<const std::byte*, 3> in{};
  for (size_t k = 0; k < operands.size(); ++k) in.at(k) = memory(operands[k]);
  const DType operand = operands.back().dtype;
  if (op != Op::convert && op != Op::bitcast) {
    result = info(op).gives_boolean ? DType::boolean : operand;
  }
  Scalar value{result};
  compute_elements(op, operand, std::span(in).first(operands.size()), result,
                   reinterpret_cast<std::byte*>(&value.bits), 1);
  return value;
}

Scalar identity(Op op, DType dtype) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  switch (op) {
    case Op::add:
    case Op::bit_or: return Scalar::of(dtype, 0);
    case Op::multiply: return Scalar::of(dtype, 1);
    case Op::min: return Scalar::of(dtype, infinity);
    case Op::max: return Scalar::of(dtype, dtype == DType::boolean ? 0 : -infinity);
    case Op::bit_and: return Scalar::of_integer(dtype, -1);
    default: bug("{} has no identity", info(op).name);
  }
}

std::string to_string(const Scalar& scalar) {
  if (scalar.dtype == DType::boolean) return scalar.bits != 0 ? "true" : "false";
  if (scalar.dtype == DType::u64) return fmt::format("{}", scalar.bits);
  if (scalar.dtype == DType::f64) return fmt::format("{}", scalar.as_double());
  if (is_float(scalar.dtype)) {
    return fmt::format("{}", static_cast<float>(scalar.as_double()));
  }
  return fmt::format("{}", scalar.as_integer());
}

}  // namespace ingot
