// OpenCL C for one lane. Operands are names or literals, so they can be repeated and need no
// parentheses. Values of f16, bf16 and storage-only types are held as unsigned integers.
#pragma once

#include <span>
#include <string>

#include "ir/kernel.h"

namespace ingot::opencl {

/// The helper functions that expressions call.
std::string prelude(bool with_f64);

std::string type_name(DType dtype);
/// The unsigned integer type of a size in bytes.
std::string bits_type_name(int size);

std::string literal(const Scalar& scalar);

/// An element as the unsigned integer that lies in memory, and back.
std::string to_bits(const std::string& value, DType dtype);
std::string from_bits(const std::string& bits, DType dtype);

/// Any primitive but `bitcast`. `from` is the type of the last operand.
std::string compute(const instruction::Compute& how, DType from, DType to,
                    std::span<const std::string> operands);

}  // namespace ingot::opencl
