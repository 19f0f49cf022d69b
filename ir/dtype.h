// Element types. An element takes whole bytes in a tensor, so the four-bit types take one each;
// `bits` says how many of them count.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace ingot {

enum class DType : uint8_t {
  boolean,  // one byte, 0 or 1
  i8,
  u8,
  i16,
  u16,
  i32,
  u32,
  i64,
  u64,
  f16,
  bf16,
  f32,
  f64,
  // Storage only: these are moved, selected and bit-cast to and from u8, never computed with.
  i4,
  u4,
  f8e4m3fn,
  f8e4m3fnuz,
  f8e5m2,
  f8e5m2fnuz,
  f8e8m0,
  f4e2m1,
};

int bits(DType dtype);
int bytes(DType dtype);
bool is_float(DType dtype);
bool is_integer(DType dtype);  // not boolean
bool is_signed(DType dtype);   // a signed integer
bool is_storage_only(DType dtype);

/// The integer type of a width: 8, 16, 32 or 64.
DType integer_dtype(int width, bool with_sign);

std::string_view to_string(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);

}  // namespace ingot
