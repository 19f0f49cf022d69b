// What TFLite's quantized operators share: from stored integers to i32, from one scale to
// another, back to stored integers, and through tables. Where its reference kernels work out a
// constant in float rather than double, so do the callers: the last bit of a multiplier shows.
#pragma once

#include <functional>

#include "aot/import/tflite/file.h"
#include "aot/import/tflite/fixed_point.h"

namespace ingot::tflite {

using schema::Activation;

/// A real factor as value × 2^(shift - 31).
struct Multiplier {
  explicit Multiplier(double factor);
  int32_t value = 0;
  int shift = 0;
};

/// A vector along the last axis, or a scalar if there is one value.
Value per_channel(Graph& graph, DType dtype, std::span<const double> values);

/// The i32 distance from the zero point.
Value centered(Value x, const Encoding& encoding);
/// Multiplies i32 or i64 values by one factor, or by one for each position along the last axis.
/// The result is i32.
Value scale_by(Value x, std::span<const double> factors);
inline Value scale_by(Value x, double factor) { return scale_by(x, std::span(&factor, 1)); }
/// Clamps i32 values to the range of a narrower dtype, and leaves them i32.
Value saturate(Value x, DType dtype);
/// Clamps stored integers, as i32, to what the activation lets through, and narrows them.
Value clamp_to(Value x, const Encoding& encoding, Activation activation = Activation::NONE);
/// The same for distances from the zero point.
Value encode(Value x, const Encoding& encoding, Activation activation = Activation::NONE);
/// The same for a sum of distances on the scale of `in`, rounded once.
Value encode_sum(Value sum, const Encoding& in, const Encoding& out);
/// A fused activation, on numbers that are not quantized.
Value activate(Value x, Activation activation);

/// Rounds ties away from zero.
Value round_away(Value x);
Value quantize(Value x, const Encoding& encoding);
Value dequantize(Value x, const Encoding& encoding);

/// Element `position` of a constant vector.
Value look_up(const Tensor& table, Value position);
/// What `build` gives for each element of `x`. For bytes, that is worked out here, into a table.
Value tabulate(Value x, const std::function<Value(Value)>& build);
/// A real function, as a table for bytes, and interpolated between 513 points for i16.
Value tabulate(Value x, const Encoding& in, const Encoding& out,
               const std::function<float(float)>& function);

/// 513 i16 samples of a function over the range of `in`, on the scale of `out`. `Real` is the type
/// that they are worked out in: float or double.
template <class Real>
Tensor sample(const Encoding& in, const Encoding& out, const std::function<Real(Real)>& function);
/// Reads such samples at `x`, an i32 in the range of i16.
Value interpolate(const Tensor& samples, Value x);

}  // namespace ingot::tflite
