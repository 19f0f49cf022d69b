#include "ir/dtype.h"

#include <array>

#include "ir/error.h"

namespace ingot {
namespace {

enum class Family : uint8_t { boolean, signed_integer, unsigned_integer, floating };

struct Properties {
  DType dtype;
  std::string_view name;
  int bits;
  Family family;
  bool storage_only = false;
};

constexpr auto table = std::to_array<Properties>({
    {DType::boolean, "bool", 8, Family::boolean},
    {DType::i8, "i8", 8, Family::signed_integer},
    {DType::u8, "u8", 8, Family::unsigned_integer},
    {DType::i16, "i16", 16, Family::signed_integer},
    {DType::u16, "u16", 16, Family::unsigned_integer},
    {DType::i32, "i32", 32, Family::signed_integer},
    {DType::u32, "u32", 32, Family::unsigned_integer},
    {DType::i64, "i64", 64, Family::signed_integer},
    {DType::u64, "u64", 64, Family::unsigned_integer},
    {DType::f16, "f16", 16, Family::floating},
    {DType::bf16, "bf16", 16, Family::floating},
    {DType::f32, "f32", 32, Family::floating},
    {DType::f64, "f64", 64, Family::floating},
    {DType::i4, "i4", 4, Family::signed_integer, true},
    {DType::u4, "u4", 4, Family::unsigned_integer, true},
    {DType::f8e4m3fn, "f8e4m3fn", 8, Family::floating, true},
    {DType::f8e4m3fnuz, "f8e4m3fnuz", 8, Family::floating, true},
    {DType::f8e5m2, "f8e5m2", 8, Family::floating, true},
    {DType::f8e5m2fnuz, "f8e5m2fnuz", 8, Family::floating, true},
    {DType::f8e8m0, "f8e8m0", 8, Family::floating, true},
    {DType::f4e2m1, "f4e2m1", 4, Family::floating, true},
});

constexpr bool table_follows_enum() {
  for (size_t i = 0; i < table.size(); ++i) {
    if (static_cast<size_t>(table[i].dtype) != i) return false;
  }
  return true;
}
static_assert(table_follows_enum());

const Properties& properties(DType dtype) { return table.at(static_cast<size_t>(dtype)); }

}  // namespace

int bits(DType dtype) { return properties(dtype).bits; }
int bytes(DType dtype) { return (bits(dtype) + 7) / 8; }
bool is_float(DType dtype) { return properties(dtype).family == Family::floating; }
bool is_integer(DType dtype) { return !is_float(dtype) && dtype != DType::boolean; }
bool is_signed(DType dtype) { return properties(dtype).family == Family::signed_integer; }
bool is_storage_only(DType dtype) { return properties(dtype).storage_only; }

DType integer_dtype(int width, bool with_sign) {
  const Family family = with_sign ? Family::signed_integer : Family::unsigned_integer;
  for (const Properties& row : table) {
    if (row.family == family && row.bits == width) return row.dtype;
  }
  bug("no integer type has {} bits", width);
}

std::string_view to_string(DType dtype) { return properties(dtype).name; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (const Properties& row : table) {
    if (row.name == name) return row.dtype;
  }
  return std::nullopt;
}

}  // namespace ingot
