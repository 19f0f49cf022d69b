#include "aot/import/tflite/quantized.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "aot/import/ops/indexing.h"
#include "aot/import/ops/movement.h"
#include "aot/import/ops/quantize.h"
#include "ir/evaluate.h"

namespace ingot::tflite {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

std::pair<float, float> range_of(Activation activation) {
  switch (activation) {
    case Activation::NONE: return {-infinity, infinity};
    case Activation::RELU: return {0, infinity};
    case Activation::RELU_N1_TO_1: return {-1, 1};
    case Activation::RELU6: return {0, 6};
    default:
      fail("fused activation {} ({}) is not supported here", static_cast<int>(activation),
           EnumNameActivation(activation));
  }
}

template <class Real = float>
Real to_real(const Encoding& encoding, int32_t stored) {
  return encoding.scale() * static_cast<Real>(stored - encoding.zero());
}

Tensor every_byte(const Encoding& encoding) {
  Dims values(256);
  std::iota(values.begin(), values.end(), encoding.lowest());
  return Tensor::of_integers(encoding.dtype, {256}, values);
}

Value look_up_byte(const Tensor& table, Value x) {
  return look_up(table, x.dtype() == DType::u8 ? x : bitcast(x, DType::u8) + 128);
}

/// The scales or zero points of an encoding, as f32 that broadcast against `x`.
template <class Number>
Value spread(const std::vector<Number>& numbers, const Encoding& encoding, Value x) {
  const Value vector =
      per_channel(x.graph(), DType::f32, std::vector<double>(numbers.begin(), numbers.end()));
  if (numbers.size() == 1) return vector;
  if (x.extent(encoding.axis) != vector.extent(0)) {
    fail("{} quantization scales do not fit axis {} of shape {}", numbers.size(), encoding.axis,
         to_string(x.shape()));
  }
  return align(vector, x.axis(encoding.axis), x.rank());
}

}  // namespace

Multiplier::Multiplier(double factor) {
  if (!(std::abs(factor) < 0x1p30)) fail("the quantization scales give a factor of {}", factor);
  auto rounded = static_cast<int64_t>(std::round(std::frexp(factor, &shift) * 0x1p31));
  if (rounded == int64_t{1} << 31) {
    rounded /= 2;
    ++shift;
  }
  if (shift < -31) rounded = shift = 0;
  value = static_cast<int32_t>(rounded);
}

Value per_channel(Graph& graph, DType dtype, std::span<const double> values) {
  if (values.size() == 1) return ops::full(graph, dtype, values[0]);
  return ops::constant(graph, Tensor::of(dtype, {std::ssize(values)}, values));
}

Value centered(Value x, const Encoding& encoding) {
  const Value wide = convert(x, DType::i32);
  return encoding.zero() == 0 ? wide : wide - encoding.zero();
}

Value scale_by(Value x, std::span<const double> factors) {
  const bool is_wide = x.dtype() == DType::i64;
  std::vector<double> multipliers;
  std::vector<double> shifts;
  for (const double factor : factors) {
    const Multiplier multiplier(factor);
    // A wide sum leaves room for only 16 bits of the multiplier.
    const int64_t upper_half =
        std::min<int64_t>((int64_t{multiplier.value} + 0x8000) >> 16, 0x7fff);
    multipliers.push_back(static_cast<double>(is_wide ? upper_half : multiplier.value));
    shifts.push_back(multiplier.shift);
  }
  const Value multiplier = per_channel(x.graph(), x.dtype(), multipliers);
  const Value shift = per_channel(x.graph(), x.dtype(), shifts);
  if (!is_wide) return multiply_and_shift(x, multiplier, shift);
  return convert((x * multiplier + (1 << (14 - shift))) >> (15 - shift), DType::i32);
}

Value saturate(Value x, DType dtype) {
  const Encoding range{dtype};
  return clip(x, range.lowest(), range.highest());
}

Value clamp_to(Value x, const Encoding& encoding, Activation activation) {
  const double lowest = encoding.lowest();
  const double highest = encoding.highest();
  const auto stored = [&](float real) {
    const double value =
        std::isinf(real) ? real : encoding.zero() + std::round(real / encoding.scale());
    return std::clamp(value, lowest, highest);
  };
  const auto [low, high] = range_of(activation);
  return convert(clip(x, stored(low), stored(high)), encoding.dtype);
}

Value encode(Value x, const Encoding& encoding, Activation activation) {
  return clamp_to(encoding.zero() == 0 ? x : x + encoding.zero(), encoding, activation);
}

Value encode_sum(Value sum, const Encoding& in, const Encoding& out) {
  const Multiplier factor(static_cast<double>(in.scale()) / out.scale());
  const double value = factor.value;
  const double shift = factor.shift;
  return encode(ops::apply(Op::requantize_single_rounding, {sum, value, shift}), out);
}

Value activate(Value x, Activation activation) {
  if (activation == Activation::TANH) return ops::tanh(x);
  const auto [low, high] = range_of(activation);
  if (low != -infinity) x = maximum(x, low);
  return high == infinity ? x : minimum(x, high);
}

Value round_away(Value x) {
  const Value whole = ops::apply(Op::trunc, {x});
  return whole + ops::apply(Op::trunc, {(x - whole) * 2});
}

Value quantize(Value x, const Encoding& encoding) {
  if (!encoding.is_quantized()) fail("the result has no quantization scale");
  return ops::quantize(convert(x, DType::f32), spread(encoding.scales, encoding, x),
                       spread(encoding.zero_points, encoding, x), encoding.dtype,
                       {.ties_away = true});
}

Value dequantize(Value x, const Encoding& encoding) {
  if (!encoding.is_quantized()) return convert(x, DType::f32);
  const Value zero_points = encoding.scales.size() == 1
                                ? ops::full(x.graph(), DType::i32, encoding.zero())
                                : spread(encoding.zero_points, encoding, x);
  const bool is_symmetric = encoding.scales.size() == 1 && encoding.zero() == 0;
  return ops::dequantize(x, spread(encoding.scales, encoding, x),
                         is_symmetric ? Value() : zero_points);
}

Value look_up(const Tensor& table, Value position) {
  return take_unwrapped(ops::constant(position.graph(), table), position, 0);
}

Value tabulate(Value x, const std::function<Value(Value)>& build) {
  if (bits(x.dtype()) != 8) return build(x);
  Graph graph;
  graph.output("table", build(ops::constant(graph, every_byte({x.dtype()}))).id());
  return look_up_byte(evaluate(graph, {})[0], x);
}

Value tabulate(Value x, const Encoding& in, const Encoding& out,
               const std::function<float(float)>& function) {
  if (x.dtype() == DType::i16) {
    return convert(interpolate(sample(in, out, function), convert(x, DType::i32)), DType::i16);
  }
  if (bits(x.dtype()) != 8) fail("{} cannot be quantized", to_string(x.dtype()));
  std::vector<double> results;
  for (int32_t stored = in.lowest(); stored <= in.highest(); ++stored) {
    results.push_back(std::round(function(to_real(in, stored)) * (1 / out.scale())) + out.zero());
  }
  return look_up_byte(Tensor::of(out.dtype, {256}, results), x);
}

template <class Real>
Tensor sample(const Encoding& in, const Encoding& out, const std::function<Real(Real)>& function) {
  const Real low = to_real<Real>(in, in.lowest());
  const Real high = to_real<Real>(in, in.highest());
  const Real steps_per_unit =
      65536 / (to_real<Real>(out, out.highest()) - to_real<Real>(out, out.lowest()));
  constexpr int intervals = 512;
  const Real step = (high - low) / intervals;
  const auto at = [&](Real x) { return function(x) * steps_per_unit; };
  std::vector<double> samples;
  for (int i = 0; i < intervals; ++i) {
    // Each sample takes half of the error that interpolation would make in mid-interval.
    const Real start = low + (static_cast<Real>(i) * step);
    const Real first = std::round(at(start));
    const Real chord = std::round((at(low + (static_cast<Real>(i + 1) * step)) + first) / 2);
    samples.push_back(first - std::round((chord - std::round(at(start + (step / 2)))) / 2));
  }
  samples.push_back(std::round(at(high)));
  return Tensor::of(DType::i16, {intervals + 1}, samples);
}

template Tensor sample(const Encoding&, const Encoding&, const std::function<double(double)>&);

Value interpolate(const Tensor& samples, Value x) {
  const Value interval = (x >> 7) + 256;
  const Value start = convert(look_up(samples, interval), DType::i32);
  const Value rise = convert(look_up(samples, interval + 1), DType::i32) - start;
  return start + ((convert(convert(rise, DType::i16), DType::i32) * (x & 127) + 64) >> 7);
}

}  // namespace ingot::tflite
