// One element, and the one table of operations on elements that graphs, the evaluator and kernels
// share. Every operation is total: no operand value traps or is undefined.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "ir/dtype.h"

namespace ingot {

struct Scalar {
  DType dtype = DType::f32;
  uint64_t bits = 0;  // the element as it lies in memory, zero-extended

  /// Both convert as `Op::convert` does.
  static Scalar of(DType dtype, double value);
  static Scalar of_integer(DType dtype, int64_t value);

  double as_double() const;
  int64_t as_integer() const;
  bool operator==(const Scalar&) const = default;
};

enum class Op : uint8_t {
  // Integers wrap around.
  add,
  subtract,
  multiply,
  divide,     // integers round toward zero; x / 0 is 0, and the least value / -1 wraps
  remainder,  // has the dividend's sign, like C's % and fmod; x % 0 is 0 for integers
  fma,        // a * b + c in floating point, rounded once or twice
  negate,
  abs,
  min,  // a NaN operand gives NaN
  max,
  // Floating point only.
  sqrt,
  floor,
  ceil,
  round,  // ties go to even
  trunc,
  exp,
  expm1,
  log,
  log1p,
  pow,
  tanh,
  sigmoid,
  erf,
  sin,
  cos,
  atan,
  // Integers and booleans.
  bit_and,
  bit_or,
  bit_xor,
  bit_not,
  shift_left,   // a count that is negative or not below the width shifts every bit out
  shift_right,  // likewise; arithmetic for signed types
  // These give booleans, and false for a NaN.
  equal,
  less,
  less_equal,
  select,  // (boolean, if true, if false)
  // These two take their result type from the node.
  convert,        // float to integer truncates and saturates, and NaN gives 0; to boolean is x != 0
  bitcast,        // between types of one size in bytes
  multiply_high,  // in i32: (a * b + c * 2^30) >> 32
  // (value, multiplier, shift) in i32: value * multiplier * 2^(shift - 31), for -31 <= shift <= 30.
  requantize_double_rounding,  // a rounding doubling high multiply, then a rounding right shift
  requantize_single_rounding,  // one 64-bit product; ties go up
};

enum class Domain : uint8_t { any, numbers, floats, integers, bitwise };

struct OpInfo {
  Op op;
  std::string_view name;
  int arity;
  Domain domain;  // of the operands, a select's condition aside
  bool gives_boolean;
  int cost;  // roughly, in vector instructions
};

const OpInfo& info(Op op);
std::optional<Op> parse_op(std::string_view name);
bool accepts(Op op, DType operand);

/// The reference meaning of an operation. `result` matters to `convert` and `bitcast` alone.
Scalar evaluate(Op op, DType result, std::span<const Scalar> operands);

/// The value that leaves the other operand unchanged, for add, multiply, min, max, bit_and, bit_or.
Scalar identity(Op op, DType dtype);

std::string to_string(const Scalar& scalar);

}  // namespace ingot
