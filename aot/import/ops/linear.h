// Products of matrices. Each is one contraction, whose result has the accumulator's dtype, so that
// the caller can add a bias before it rounds.
#pragma once

#include <string_view>

#include "aot/import/ops/value.h"

namespace ingot::ops {

/// f32 for the 16-bit floats, i32 for the narrower integers, and any other dtype itself.
DType accumulator_for(DType operand);

/// A Contract node, or zeros where there is nothing to sum.
Value contract(Value left, Value right, const Shape& shape, node::Contract how);

/// As NumPy's: leading axes broadcast, and a vector stands for a row or a column.
Value matmul(Value a, Value b);
/// `a` times the transpose of the last two axes of `b`.
Value matmul_transposed(Value a, Value b);
/// As NumPy's. Operands are contracted from left to right.
Value einsum(std::string_view equation, const Values& operands);
/// Of the last two axes, by elimination with partial pivoting.
Value determinant(Value x);

}  // namespace ingot::ops
