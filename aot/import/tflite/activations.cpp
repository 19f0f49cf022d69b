// Functions of one element.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "aot/import/ops/functions.h"
#include "aot/import/tflite/call.h"
#include "aot/import/tflite/quantized.h"

namespace ingot::tflite {
namespace {

/// The input of an operator that TFLite has no quantized form of.
Value plain(const Call& call) {
  if (call.is_quantized()) fail("quantized inputs are not supported");
  return call[0];
}

Value through_table(const Call& call, const std::function<float(float)>& function) {
  return tabulate(call[0], call.in(), call.out(), function);
}

/// The input's distance from its zero point, on the output's scale.
Value rescaled(const Call& call, Value distance, float gain = 1) {
  return scale_by(distance, call.in().scale() * gain / call.out().scale());
}

Value rectify(const Call& call, Activation activation) {
  if (!call.is_quantized()) return activate(call[0], activation);
  return encode(rescaled(call, centered(call[0], call.in())), call.out(), activation);
}

Value rectify_to_one(Call& call) {
  if (!call.is_quantized()) return clip(call[0], 0, 1);
  return encode(maximum(rescaled(call, centered(call[0], call.in())), 0), call.out(),
                Activation::RELU_N1_TO_1);
}

Value leaky_relu(Call& call) {
  const float alpha = call.options<schema::LeakyReluOptions>().alpha();
  if (!call.is_quantized()) return ops::leaky_relu(call[0], alpha);
  const Value x = centered(call[0], call.in());
  return encode(select(less(x, 0), rescaled(call, x, alpha), rescaled(call, x)), call.out());
}

Value parametric_relu(Call& call) {
  if (!call.is_quantized()) return ops::leaky_relu(call[0], call[1]);
  const Value x = centered(call[0], call.in());
  const Value sloped = rescaled(call, x * centered(call[1], call.in(1)), call.in(1).scale());
  return encode(select(less(x, 0), sloped, rescaled(call, x)), call.out());
}

Value absolute(Call& call) {
  if (!call.is_quantized()) return abs(call[0]);
  return encode(rescaled(call, abs(centered(call[0], call.in()))), call.out());
}

Value hard_swish_bytes(Value stored, const Encoding& in, const Encoding& out) {
  const Value x = centered(stored, in) * 128;
  const auto times = [](Value value, const Multiplier& factor) {
    const double upper_half = std::min(std::round(factor.value / 65536.0), 32767.0);
    return (Fixed{value, 0, 16} * Fixed{ops::full(value.graph(), DType::i32, upper_half), 0, 16})
        .raw;
  };
  // The ramp runs from -1 to 1 as the input runs from -3 to 3.
  const Multiplier to_ramp(in.scale() / 128 / (3.0F / 32768));
  Value ramp = times(saturating_shift(x, to_ramp.shift - 1, 16), to_ramp);
  ramp = to_ramp.shift > 0 ? saturating_shift(ramp, 1, 16) : rounding_shift(ramp, -to_ramp.shift);
  const Multiplier to_output(in.scale() / 128 / out.scale());
  const Value product = ((ramp + 32768) >> 1) * times(x, to_output) / 32768;
  return encode(rounding_shift(saturating_shift(product, to_output.shift, 16), -to_output.shift),
                out);
}

Value hard_swish(Call& call) {
  if (!call.is_quantized()) return ops::hard_swish(call[0]);
  if (bits(call.in().dtype) != 8) fail("16-bit inputs are not supported");
  return tabulate(call[0], [&](Value x) { return hard_swish_bytes(x, call.in(), call.out()); });
}

/// An i16 input in units of 1 / (3 × 4096), in which the table of the logistic function is read.
Value to_table_units(const Call& call, int most_doublings) {
  const Value x = centered(call[0], call.in());
  const float doublings = std::log2(call.in().scale()) + 12;
  for (int exact = 0; exact <= most_doublings; ++exact) {
    if (std::abs(doublings - static_cast<float>(exact)) < 1e-3F) return x * (3 << exact);
  }
  double multiplier = call.in().scale() * 4096.0 * 3;
  int shift = 0;
  for (; multiplier <= 32767.0 / 2 && shift <= 30; ++shift) multiplier *= 2;
  return (x * std::floor(multiplier) + std::floor(std::ldexp(0.5, shift))) >> shift;
}

/// The logistic function at `magnitude` / (24 × 2^`fraction`), times 2^(16 + `fraction`).
Value interpolate_logistic(Value magnitude, int fraction, double beyond) {
  std::vector<double> samples;
  const auto exact = [](int i) { return 65536 / (1 + std::exp(-i / 24.0)); };
  for (int i = 0; i < 255; ++i) {
    // Each sample takes half of the error that interpolation would make in mid-interval.
    samples.push_back(std::round(exact(i) - ((exact(i - 1) - (2 * exact(i)) + exact(i + 1)) / 16)));
  }
  samples.push_back(65535);
  const Tensor table = Tensor::of(DType::u16, {256}, samples);
  const Value interval = magnitude >> fraction;
  const Value start = convert(look_up(table, interval), DType::i32);
  const Value rise = convert(look_up(table, interval + 1), DType::i32) - start;
  return select(less(interval, 255),
                (start << fraction) + (magnitude & ((1 << fraction) - 1)) * rise, beyond);
}

Value logistic_operator(Call& call) {
  if (!call.is_quantized()) return sigmoid(call[0]);
  if (call.in().dtype != DType::i16) {
    return through_table(call, [](float x) { return 1 / (1 + std::exp(-x)); });
  }
  const Value x = to_table_units(call, 0);
  const Value upper = interpolate_logistic(abs(x), 9, 0x7fff << 10);
  return convert(select(less(x, 0), (1 << 25) - upper + 511, upper + 512) >> 10, DType::i16);
}

Value tanh_operator(Call& call) {
  if (!call.is_quantized()) return ops::tanh(call[0]);
  if (call.in().dtype != DType::i16)
    return through_table(call, [](float x) { return std::tanh(x); });
  const Value x = to_table_units(call, 1);
  const Value upper = interpolate_logistic(abs(x), 8, 0xffff << 8) - (1 << 23);
  return convert(select(less(x, 0), 127 - upper, upper + 128) >> 8, DType::i16);
}

Value elu(Call& call) {
  if (!call.is_quantized()) return ops::elu(call[0], 1);
  return through_table(call, [](float x) { return x < 0 ? std::expm1(x) : x; });
}

Value gelu(Call& call) {
  const bool approximate = call.options<schema::GeluOptions>().approximate();
  if (!call.is_quantized()) return approximate ? ops::gelu_tanh(call[0]) : ops::gelu(call[0]);
  return through_table(call, [&](float x) {
    constexpr auto slope = static_cast<float>(std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
    return approximate ? 0.5F * x * (1 + std::tanh(slope * (x + (0.044715F * x * x * x))))
                       : 0.5F * x * std::erfc(x * -(std::numbers::sqrt2_v<float> / 2));
  });
}

Value exponential(Call& call) {
  if (!call.is_quantized()) return exp(call[0]);
  return through_table(call, [](float x) { return std::exp(x); });
}

Value natural_logarithm(Call& call) {
  if (!call.is_quantized()) return log(call[0]);
  const Encoding out = call.out();
  const float least = static_cast<float>(out.lowest() - out.zero()) * out.scale();
  return through_table(call, [&](float x) { return x > 0 ? std::log(x) : least; });
}

Value square_root(Call& call) {
  if (!call.is_quantized()) return sqrt(call[0]);
  return tabulate(call[0], [&](Value x) {
    const Value quantized = sqrt(dequantize(x, call.in())) / call.out().scale();
    return encode(convert(minimum(quantized, 0x1p20), DType::i32), call.out());
  });
}

Value inverse_square_root(Call& call) {
  if (!call.is_quantized()) return 1 / sqrt(call[0]);
  const Encoding out = call.out();
  if (out.dtype == DType::i16) {
    return through_table(call,
                         [&](float x) { return x > 0 ? 1 / std::sqrt(x) : 32767 * out.scale(); });
  }
  return tabulate(call[0], [&](Value stored) {
    constexpr int extra_bits = 20;
    const Value x = centered(stored, call.in());
    const Scaled root = inverse_root(x);
    const Value result = multiply_and_shift(1, root.multiplier, root.shift + extra_bits);
    const double factor = 1.0 / (std::sqrt(call.in().scale()) * out.scale());
    return encode(select(less(0, x), scale_by(result, std::ldexp(factor, -extra_bits)), 0xffff),
                  out);
  });
}

}  // namespace

Operators activation_operators() {
  return {
      {"ABS", absolute},
      {"CEIL", [](Call& c) { return ceil(plain(c)); }},
      {"COS", [](Call& c) { return cos(plain(c)); }},
      {"ELU", elu},
      {"EXP", exponential},
      {"FLOOR", [](Call& c) { return floor(plain(c)); }},
      {"GELU", gelu},
      {"HARD_SWISH", hard_swish},
      {"LEAKY_RELU", leaky_relu},
      {"LOG", natural_logarithm},
      {"LOGISTIC", logistic_operator},
      {"NEG", [](Call& c) { return -plain(c); }},
      {"PRELU", parametric_relu},
      {"RELU", [](Call& c) { return rectify(c, Activation::RELU); }},
      {"RELU6", [](Call& c) { return rectify(c, Activation::RELU6); }},
      {"RELU_0_TO_1", rectify_to_one},
      {"RELU_N1_TO_1", [](Call& c) { return rectify(c, Activation::RELU_N1_TO_1); }},
      {"ROUND", [](Call& c) { return round(plain(c)); }},
      {"RSQRT", inverse_square_root},
      {"SIGN", [](Call& c) { return ops::sign(plain(c)); }},
      {"SIN", [](Call& c) { return sin(plain(c)); }},
      {"SQRT", square_root},
      {"SQUARE", [](Call& c) { return plain(c) * c[0]; }},
      {"TANH", tanh_operator},
  };
}

}  // namespace ingot::tflite
