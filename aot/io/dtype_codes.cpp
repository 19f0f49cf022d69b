#include "aot/io/dtype_codes.h"

#include <array>
#include <utility>

#include "ir/error.h"

namespace ingot {
namespace {

constexpr auto dtype_codes = std::to_array<std::pair<DType, ingot_dtype>>({
    {DType::boolean, INGOT_BOOL},
    {DType::i8, INGOT_I8},
    {DType::u8, INGOT_U8},
    {DType::i16, INGOT_I16},
    {DType::u16, INGOT_U16},
    {DType::i32, INGOT_I32},
    {DType::u32, INGOT_U32},
    {DType::i64, INGOT_I64},
    {DType::u64, INGOT_U64},
    {DType::f16, INGOT_F16},
    {DType::bf16, INGOT_BF16},
    {DType::f32, INGOT_F32},
    {DType::f64, INGOT_F64},
    {DType::i4, INGOT_I4},
    {DType::u4, INGOT_U4},
    {DType::f8e4m3fn, INGOT_F8E4M3FN},
    {DType::f8e4m3fnuz, INGOT_F8E4M3FNUZ},
    {DType::f8e5m2, INGOT_F8E5M2},
    {DType::f8e5m2fnuz, INGOT_F8E5M2FNUZ},
    {DType::f8e8m0, INGOT_F8E8M0},
    {DType::f4e2m1, INGOT_F4E2M1},
});

}  // namespace

ingot_dtype dtype_code(DType dtype) {
  for (const auto& [ours, code] : dtype_codes) {
    if (ours == dtype) return code;
  }
  bug("{} has no number in the bundle format", to_string(dtype));
}

std::optional<DType> dtype_of_code(int64_t code) {
  for (const auto& [ours, theirs] : dtype_codes) {
    if (theirs == code) return ours;
  }
  return std::nullopt;
}

}  // namespace ingot
