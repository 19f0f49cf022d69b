// Gives every scalar operation its full meaning (see ir/scalar.h) from a kernel's primitives:
// straight-line code that works on vectors as on scalars, and calls no library.
#pragma once

#include "ir/builder.h"
#include "ir/target.h"

namespace ingot {

/// `result` matters to `convert` and `bitcast` alone. Scalars among vector operands are broadcast.
Value apply(Builder& b, const Target& target, Op op, Values operands, DType result = DType::f32);

inline Value apply_convert(Builder& b, const Target& target, Value value, DType dtype) {
  return apply(b, target, Op::convert, {value}, dtype);
}

}  // namespace ingot
