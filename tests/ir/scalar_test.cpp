#include "ir/scalar.h"

#include <doctest/doctest.h>

#include <cmath>
#include <limits>
#include <vector>

namespace ingot {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr int64_t least_i32 = std::numeric_limits<int32_t>::min();
constexpr int64_t least_i64 = std::numeric_limits<int64_t>::min();

int64_t on_integers(Op op, DType dtype, const std::vector<int64_t>& values) {
  std::vector<Scalar> operands;
  for (const int64_t value : values) operands.push_back(Scalar::of_integer(dtype, value));
  return evaluate(op, dtype, operands).as_integer();
}

double on_floats(Op op, DType dtype, const std::vector<double>& values) {
  std::vector<Scalar> operands;
  for (const double value : values) operands.push_back(Scalar::of(dtype, value));
  return evaluate(op, dtype, operands).as_double();
}

TEST_CASE("16-bit floats round to nearest even at every boundary") {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const uint64_t largest = dtype == DType::f16 ? 0x7bff : 0x7f7f;
    int wrong = 0;
    for (uint64_t code = 0; code < largest; ++code) {
      const double low = Scalar{dtype, code}.as_double();
      const double middle = (low + Scalar{dtype, code + 1}.as_double()) / 2;
      wrong += Scalar::of(dtype, -low).bits != (code | 0x8000);
      wrong += Scalar::of(dtype, middle).bits != code + (code & 1);
      wrong += Scalar::of(dtype, std::nextafter(middle, 0)).bits != code;
      wrong += Scalar::of(dtype, std::nextafter(middle, infinity)).bits != code + 1;
    }
    CHECK(wrong == 0);
    CHECK(Scalar::of(dtype, 1e300).bits == largest + 1);
    CHECK(std::isnan(Scalar::of(dtype, std::nan("")).as_double()));
  }
  CHECK(Scalar{DType::f16, 1}.as_double() == 0x1p-24);
  CHECK(Scalar{DType::f16, 0x3555}.as_double() == 0.333251953125);
  CHECK(Scalar::of(DType::f16, 65519.99).as_double() == 65504);
  CHECK(Scalar::of(DType::f16, 65520).as_double() == infinity);
}

TEST_CASE("a large integer is rounded once") {
  const int64_t just_over_half = (int64_t{1} << 60) + (int64_t{1} << 36) + 1;
  CHECK(Scalar::of_integer(DType::f32, just_over_half).as_double() == 0x1p60 + 0x1p37);
  CHECK(Scalar{DType::u64, ~uint64_t{0}}.as_double() == 0x1p64);
}

TEST_CASE("floats truncate and saturate, and integers wrap") {
  CHECK(Scalar::of(DType::i8, -2.9).as_integer() == -2);
  CHECK(Scalar::of(DType::i8, 300).as_integer() == 127);
  CHECK(Scalar::of(DType::u8, -5).as_integer() == 0);
  CHECK(Scalar::of(DType::i32, std::nan("")).as_integer() == 0);
  CHECK(Scalar::of(DType::i64, -infinity).as_integer() == least_i64);
  CHECK(Scalar::of(DType::u64, 0x1p63).bits == uint64_t{1} << 63);
  CHECK(Scalar::of(DType::boolean, 0.25).bits == 1);
  CHECK(Scalar::of_integer(DType::boolean, 256).bits == 1);
  CHECK(Scalar::of_integer(DType::i8, 300).as_integer() == 44);
  CHECK(Scalar::of_integer(DType::i16, -1).bits == 0xffff);
}

TEST_CASE("storage-only types have values") {
  CHECK(Scalar{DType::i4, 0x9}.as_integer() == -7);
  CHECK(Scalar{DType::f8e4m3fn, 0x7e}.as_double() == 448);
  CHECK(Scalar{DType::f8e4m3fnuz, 0x7f}.as_double() == 240);
  CHECK(Scalar{DType::f8e5m2, 0xfb}.as_double() == -57344);
  CHECK(Scalar{DType::f8e5m2fnuz, 0x01}.as_double() == 0x1p-17);
  CHECK(Scalar{DType::f8e8m0, 130}.as_double() == 8);
  CHECK(Scalar{DType::f4e2m1, 0xf}.as_double() == -6);
  CHECK(Scalar::of(DType::f4e2m1, 2.5).as_double() == 2);
  CHECK(Scalar::of(DType::f8e4m3fn, 0).bits == 0);
  CHECK(Scalar::of(DType::f8e4m3fn, infinity).as_double() == 448);
}

TEST_CASE("integer operations are total") {
  CHECK(on_integers(Op::divide, DType::i32, {-7, 2}) == -3);
  CHECK(on_integers(Op::remainder, DType::i32, {-7, 2}) == -1);
  CHECK(on_integers(Op::divide, DType::i32, {5, 0}) == 0);
  CHECK(on_integers(Op::remainder, DType::i32, {5, 0}) == 0);
  CHECK(on_integers(Op::divide, DType::i64, {least_i64, -1}) == least_i64);
  CHECK(on_integers(Op::divide, DType::u64, {-2, -1}) == 0);
  CHECK(on_integers(Op::shift_left, DType::u8, {1, 8}) == 0);
  CHECK(on_integers(Op::shift_right, DType::i16, {-9, -1}) == -1);
  CHECK(on_integers(Op::shift_right, DType::u32, {-1, 31}) == 1);
  CHECK(on_integers(Op::less, DType::u64, {1, -1}) == 1);
  CHECK(on_integers(Op::bit_not, DType::boolean, {1}) == 0);
}

TEST_CASE("the two requantizations differ where rounding twice shows") {
  const auto twice = [](int64_t x, int64_t multiplier, int64_t shift) {
    return on_integers(Op::requantize_double_rounding, DType::i32, {x, multiplier, shift});
  };
  const auto once = [](int64_t x, int64_t multiplier, int64_t shift) {
    return on_integers(Op::requantize_single_rounding, DType::i32, {x, multiplier, shift});
  };
  constexpr int64_t half = 1 << 30;
  CHECK(twice(5, half, -1) == 2);  // 2.5 -> 3, then 1.5 -> 2
  CHECK(once(5, half, -1) == 1);
  CHECK(twice(-6, half, -1) == -2);
  CHECK(once(-6, half, -1) == -1);
  CHECK(twice(-3, half, 0) == -1);
  CHECK(twice(3, half, 2) == 6);
  CHECK(twice(least_i32, least_i32, 0) == -(least_i32 + 1));
}

TEST_CASE("float operations") {
  CHECK(std::isnan(on_floats(Op::max, DType::f32, {1, std::nan("")})));
  CHECK(std::isnan(on_floats(Op::min, DType::f32, {std::nan(""), 1})));
  CHECK(on_floats(Op::round, DType::f32, {2.5}) == 2);
  CHECK(on_floats(Op::add, DType::f16, {2048, 3}) == 2052);
  CHECK(on_floats(Op::sigmoid, DType::f32, {-1000}) == 0);
  CHECK(on_floats(Op::less_equal, DType::f64, {std::nan(""), 1}) == 0);
}

TEST_CASE("identities") {
  CHECK(identity(Op::min, DType::i16).as_integer() == 32767);
  CHECK(identity(Op::max, DType::f16).as_double() == -infinity);
  CHECK(identity(Op::max, DType::u8).as_integer() == 0);
  CHECK(identity(Op::bit_and, DType::boolean).bits == 1);
}

}  // namespace
}  // namespace ingot
