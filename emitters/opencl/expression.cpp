#include "emitters/opencl/expression.h"

#include <cmath>

#include "ir/error.h"

namespace ingot::opencl {
namespace {

bool is_arithmetic_float(DType dtype) { return dtype == DType::f32 || dtype == DType::f64; }

/// Whether C's type differs from the unsigned integer of its size.
bool needs_reinterpreting(DType dtype) {
  return is_arithmetic_float(dtype) || (is_signed(dtype) && !is_storage_only(dtype));
}

const char* infix(Op op) {
  switch (op) {
    case Op::add: return "+";
    case Op::subtract: return "-";
    case Op::multiply: return "*";
    case Op::divide: return "/";
    case Op::remainder: return "%";
    case Op::bit_and: return "&";
    case Op::bit_or: return "|";
    case Op::bit_xor: return "^";
    case Op::shift_left: return "<<";
    case Op::shift_right: return ">>";
    case Op::equal: return "==";
    case Op::less: return "<";
    case Op::less_equal: return "<=";
    default: bug("{} is not a primitive", info(op).name);
  }
}

std::string convert(const std::string& value, DType from, DType to) {
  if (from == to) return value;
  if (from == DType::f16) return fmt::format("ingot_from_half({})", value);
  if (to == DType::f16) return fmt::format("ingot_to_half({})", value);
  if (from == DType::bf16) return fmt::format("as_float((uint){} << 16)", value);
  if (to == DType::bf16) return fmt::format("ingot_to_bfloat({})", value);
  if (to == DType::boolean) return fmt::format("{} != 0", value);
  return fmt::format("({}){}", type_name(to), value);
}

std::string compute_float(Op op, DType dtype, std::span<const std::string> x) {
  switch (op) {
    case Op::fma:
      return fmt::format("ingot_fma_{}({}, {}, {})", type_name(dtype), x[0], x[1], x[2]);
    case Op::negate: return "-" + x[0];
    case Op::abs: return fmt::format("fabs({})", x[0]);
    case Op::round: return fmt::format("rint({})", x[0]);
    case Op::sqrt:
    case Op::floor:
    case Op::ceil:
    case Op::trunc: return fmt::format("{}({})", info(op).name, x[0]);
    default: return fmt::format("{} {} {}", x[0], infix(op), x[1]);
  }
}

std::string compute_integer(const instruction::Compute& how, DType dtype,
                            std::span<const std::string> x) {
  // Signed overflow is undefined in C, and narrow types are promoted to a signed one.
  const std::string wrapping =
      how.no_overflow ? "" : fmt::format("({})", bits_type_name(std::max(4, bytes(dtype))));
  switch (how.op) {
    case Op::add:
    case Op::subtract:
    case Op::multiply:
    case Op::shift_left:
      return fmt::format("{0}{1} {2} {0}{3}", wrapping, x[0], infix(how.op), x[1]);
    case Op::negate: return fmt::format("-{}{}", wrapping, x[0]);
    case Op::abs: return fmt::format("{0} < 0 ? -{1}{0} : {1}{0}", x[0], wrapping);
    case Op::min: return fmt::format("{0} < {1} ? {0} : {1}", x[0], x[1]);
    case Op::max: return fmt::format("{0} > {1} ? {0} : {1}", x[0], x[1]);
    case Op::bit_not: return (dtype == DType::boolean ? "!" : "~") + x[0];
    default: return fmt::format("{} {} {}", x[0], infix(how.op), x[1]);
  }
}

/// Contraction lets each device fuse if it can, where `fma` would be emulated and `mad` inexact.
std::string multiply_add(std::string_view type) {
  return fmt::format("{0} ingot_fma_{0}({0} a, {0} b, {0} c) {{ return a * b + c; }}\n", type);
}

}  // namespace

std::string prelude(bool with_f64) {
  std::string text = with_f64 ? "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" : "";
  text += "#pragma OPENCL FP_CONTRACT ON\n" + multiply_add("float");
  if (with_f64) text += multiply_add("double");
  return text + R"(#pragma OPENCL FP_CONTRACT OFF

float ingot_from_half(ushort bits) { return vload_half(0, (const half*)&bits); }
ushort ingot_to_half(float x) {
  ushort bits;
  vstore_half_rte(x, 0, (half*)&bits);
  return bits;
}
ushort ingot_to_bfloat(float x) {
  uint bits = as_uint(x);
  return (x == x ? bits + 0x7fff + (bits >> 16 & 1) : bits | 0x400000) >> 16;
}
)";
}

std::string bits_type_name(int size) {
  return size == 1 ? "uchar" : size == 2 ? "ushort" : size == 4 ? "uint" : "ulong";
}

std::string type_name(DType dtype) {
  if (dtype == DType::boolean) return "bool";
  if (dtype == DType::f32) return "float";
  if (dtype == DType::f64) return "double";
  return bits_type_name(bytes(dtype)).substr(needs_reinterpreting(dtype) ? 1 : 0);
}

std::string literal(const Scalar& scalar) {
  const DType dtype = scalar.dtype;
  if (dtype == DType::boolean) return scalar.bits != 0 ? "true" : "false";
  if (is_arithmetic_float(dtype) && std::isfinite(scalar.as_double())) {
    const std::string text =
        fmt::format("{:a}{}", scalar.as_double(), dtype == DType::f32 ? "f" : "");
    return text.starts_with('-') ? "(" + text + ")" : text;
  }
  if (dtype == DType::i32 && scalar.as_integer() != INT32_MIN) {
    const int64_t value = scalar.as_integer();
    return value < 0 ? fmt::format("({})", value) : std::to_string(value);
  }
  const std::string bits = fmt::format("{:#x}{}", scalar.bits, bytes(dtype) == 8 ? "ul" : "u");
  if (is_arithmetic_float(dtype)) return from_bits(bits, dtype);
  return dtype == DType::u32 ? bits : fmt::format("(({}){})", type_name(dtype), bits);
}

std::string to_bits(const std::string& value, DType dtype) {
  const std::string type = bits_type_name(bytes(dtype));
  if (is_arithmetic_float(dtype)) return fmt::format("as_{}({})", type, value);
  return type == type_name(dtype) ? value : fmt::format("({}){}", type, value);
}

std::string from_bits(const std::string& bits, DType dtype) {
  if (dtype == DType::boolean) return fmt::format("({} != 0)", bits);
  return needs_reinterpreting(dtype) ? fmt::format("as_{}({})", type_name(dtype), bits) : bits;
}

std::string compute(const instruction::Compute& how, DType from, DType to,
                    std::span<const std::string> operands) {
  if (how.op == Op::select) {
    return fmt::format("{} ? {} : {}", operands[0], operands[1], operands[2]);
  }
  if (how.op == Op::convert) return convert(operands[0], from, to);
  if (!is_float(from)) return compute_integer(how, from, operands);
  expect(is_arithmetic_float(from), "only f32 and f64 are computed with");
  return compute_float(how.op, from, operands);
}

}  // namespace ingot::opencl
