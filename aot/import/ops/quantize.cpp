#include "aot/import/ops/quantize.h"

#include <algorithm>
#include <cmath>

#include "aot/import/ops/cast.h"
#include "aot/import/ops/linear.h"
#include "aot/import/ops/movement.h"
#include "aot/import/ops/reduction.h"

namespace ingot::ops {
namespace {

/// The one value of a Constant node whose elements are all equal; zero for an absent value.
std::optional<int64_t> uniform_value(Value zero_point) {
  if (!zero_point) return 0;
  const auto* known = zero_point.graph()[zero_point.id()].as<node::Constant>();
  if (!known || known->value.size() == 0) return std::nullopt;
  const std::vector<int64_t> values = known->value.to_integers();
  if (std::ranges::count(values, values[0]) != std::ssize(values)) return std::nullopt;
  return values[0];
}

/// The difference of two 8-bit integers fits 16 bits.
Value shifted(Value x, Value zero_point) {
  const Value wide = convert(x, DType::i16);
  return zero_point ? wide - convert(zero_point, DType::i16) : wide;
}

/// Unsigned weights around 128 are signed ones around zero.
void centre_weights(Value& weights, Value& zero_point) {
  if (weights.dtype() == DType::u8 && uniform_value(zero_point) == 128) {
    weights = convert(shifted(weights, zero_point), DType::i8);
    zero_point = {};
  }
}

void require_bytes(Value a, Value b) {
  for (const DType dtype : {a.dtype(), b.dtype()}) {
    if (dtype != DType::i8 && dtype != DType::u8)
      fail("the operands must be i8 or u8, not {}", to_string(dtype));
  }
}

}  // namespace

Value quantize(Value x, Value scale, Value zero_point, DType dtype, bool saturate) {
  const Value ratio = convert(x / cast(scale, x.dtype()), DType::f32);
  Value steps = is_float(dtype) ? ratio : round(ratio);
  if (zero_point) steps = steps + cast(zero_point, DType::f32);
  if (is_integer(dtype) && is_storage_only(dtype)) {
    const double range = std::ldexp(1, bits(dtype));
    const double least = is_signed(dtype) ? -range / 2 : 0;
    steps = clip(steps, least, least + range - 1);
  }
  return cast(steps, dtype, {.saturate = saturate});
}

Value dequantize(Value x, Value scale, Value zero_point) {
  const DType dtype = is_storage_only(scale.dtype()) ? DType::f32 : widened(scale.dtype());
  Value steps = cast(x, dtype);
  if (zero_point) steps = steps - cast(zero_point, dtype);
  return steps * cast(scale, dtype);
}

Value integer_convolve(Value x, Value x_zero, Value weights, Value weights_zero,
                       const Window& window, int64_t groups) {
  require_bytes(x, weights);
  centre_weights(weights, weights_zero);
  const std::optional<int64_t> offset = uniform_value(x_zero);
  if (!offset || uniform_value(weights_zero) != 0) {
    if (weights_zero) weights_zero = align(weights_zero, 0, weights.rank());
    return convolve(shifted(x, x_zero), shifted(weights, weights_zero), window, groups);
  }
  // Padding holds the zero point, so that one correction a channel is right at the border too.
  const Value sums = convolve(x, weights, window, groups, Scalar::of_integer(x.dtype(), *offset));
  if (*offset == 0) return sums;
  const Value totals = sum(convert(weights, DType::i32), axes_from(weights, 1), false);
  return sums + align(totals * static_cast<double>(-*offset), 1, sums.rank());
}

Value integer_matmul(Value a, Value a_zero, Value b, Value b_zero) {
  require_bytes(a, b);
  centre_weights(b, b_zero);
  if (uniform_value(b_zero) != 0 || a.rank() < 2 || b.rank() < 2) {
    return matmul(shifted(a, a_zero), shifted(b, b_zero));
  }
  const Value sums = matmul(a, b);
  if (uniform_value(a_zero) == 0) return sums;
  return sums + convert(a_zero, DType::i32) * -sum(convert(b, DType::i32), {-2}, true);
}

}  // namespace ingot::ops
