#include "aot/import/tflite/weights.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "aot/import/ops/linear.h"
#include "aot/import/ops/movement.h"
#include "aot/import/ops/quantize.h"
#include "aot/import/ops/reduction.h"

namespace ingot::tflite {
namespace {

Value last_axis_product(Value x, Scalar /*fill*/, Value weights, DType accumulator) {
  const Index depth = weights.extent(1);
  if (x.extent(-1) != depth) {
    fail("weights {} do not fit input {}", to_string(weights.shape()), to_string(x.shape()));
  }
  Shape shape = x.shape();
  shape.back() = weights.extent(0);
  Indices left = axes(shape);
  const Index channel = std::exchange(left.back(), axis(x.rank(), depth));
  Graph& graph = x.graph();
  return {graph, graph.contract(x.id(), weights.id(), accumulator, shape,
                                {{left}, {{channel, left.back()}}, {depth}})};
}

void check_scales(const Weights& weights) {
  const int64_t count = std::ssize(weights.encoding.scales);
  if (count != 1 && count != weights.value.size(weights.channel_axis)) {
    fail("weights {} have {} quantization scales", to_string(weights.value.shape()), count);
  }
}

// These two quantize floats on the spot, and give what the integers stand for.

Value quantize_symmetrically(Value x, const Dims& axes) {
  const Value range = ops::reduce(Op::max, abs(x), axes, true);
  const Value values = round_away(x * select(equal(range, 0), 0, 127 / range));
  return ops::dequantize(convert(values, DType::i8), range / 127, {});
}

Value quantize_asymmetrically(Value x, const Dims& axes) {
  const Value low = minimum(ops::reduce(Op::min, x, axes, true), 0);
  const Value high = maximum(ops::reduce(Op::max, x, axes, true), 0);
  const Value scale = select(equal(low, high), 1, (high - low) / 255);
  const Value zero = round_away(-128 - low / scale);
  const Value values = round_away(zero + x * (1 / scale));
  return ops::dequantize(convert(values, DType::i8), scale, convert(zero, DType::i8));
}

}  // namespace

Weights matrix(Value value, Encoding encoding) {
  require_rank(value, 2, "the weights");
  return {value, std::move(encoding), 0, last_axis_product};
}

Value without_zero_point(Value x, const Encoding& encoding) {
  if (!encoding.is_quantized())
    fail("a tensor of {} has no quantization scale", to_string(x.dtype()));
  const int64_t zero = encoding.zero_points[0];
  if (std::ranges::count(encoding.zero_points, zero) != std::ssize(encoding.zero_points)) {
    fail("the zero points of channels differ, which TFLite does not allow");
  }
  if (zero == 0) return x;
  const bool fits_byte = x.dtype() == DType::u8 && zero == 128;
  const DType wider = bits(x.dtype()) == 8 ? DType::i16 : DType::i32;
  return convert(convert(x, wider) - static_cast<double>(zero), fits_byte ? DType::i8 : wider);
}

Value integer_sums(Value x, const Encoding& in, const Weights& weights, Value bias, bool wide) {
  check_scales(weights);
  const Value w = without_zero_point(weights.value, weights.encoding);
  const DType dtype = wide || (bias && bias.dtype() == DType::i64) ? DType::i64 : DType::i32;
  Dims summed_axes = ops::axes_from(w, 0);
  std::erase(summed_axes, weights.channel_axis);
  double largest_sum = std::ldexp(1, bits(x.dtype()) + bits(w.dtype()) - 2);
  for (const int64_t axis : summed_axes) largest_sum *= static_cast<double>(w.extent(axis).high());

  // Padding reads as the zero point, so every window needs the same correction.
  const Scalar zero = Scalar::of_integer(x.dtype(), in.zero());
  if (zero.as_integer() != in.zero())
    fail("zero point {} does not fit {}", in.zero(), to_string(x.dtype()));
  const Value sums =
      convert(weights.product(x, zero, w, largest_sum < 0x1p31 ? DType::i32 : dtype), dtype);
  Value offset = bias ? convert(reshape(bias, {w.extent(weights.channel_axis)}), dtype) : Value();
  if (in.zero() != 0) {
    const Value correction = ops::sum(convert(w, dtype), summed_axes, false) * -in.zero();
    offset = offset ? offset + correction : correction;
  }
  return offset ? sums + offset : sums;
}

Value float_sums(Value x, const Weights& weights, Value bias, const Hybrid& hybrid) {
  if (!is_float(x.dtype())) fail("an input of {} needs a quantization scale", to_string(x.dtype()));
  const DType accumulator = ops::accumulator_for(x.dtype());
  Value sums;
  if (is_float(weights.value.dtype())) {
    sums = weights.product(x, Scalar{x.dtype()}, weights.value, accumulator);
  } else {
    check_scales(weights);
    const Dims axes = ops::axes_from(x, x.rank() - hybrid.shared_axes);
    const Value rounded = hybrid.asymmetric ? quantize_asymmetrically(widen(x), axes)
                                            : quantize_symmetrically(widen(x), axes);
    // The first hybrid models declared their signed weights as unsigned.
    const Value w =
        weights.value.dtype() == DType::u8 ? bitcast(weights.value, DType::i8) : weights.value;
    const std::vector<double> scales(weights.encoding.scales.begin(),
                                     weights.encoding.scales.end());
    const Value by_channel =
        align(per_channel(x.graph(), accumulator, scales), weights.channel_axis, w.rank());
    sums = weights.product(rounded, Scalar{accumulator}, ops::dequantize(w, by_channel, {}),
                           accumulator);
  }
  if (bias) sums = sums + convert(reshape(bias, {sums.extent(-1)}), accumulator);
  return convert(sums, x.dtype());
}

}  // namespace ingot::tflite
