// Operators on pairs of elements, and conversions.
#include <algorithm>
#include <cmath>

#include "aot/import/ops/cast.h"
#include "aot/import/ops/functions.h"
#include "aot/import/ops/movement.h"
#include "aot/import/tflite/call.h"
#include "aot/import/tflite/quantized.h"

namespace ingot::tflite {
namespace {

/// Both inputs on a common scale, on which `unit` is one.
struct Aligned {
  Value left;
  Value right;
  double unit;
};

Aligned align_scales(const Call& call, int extra_bits) {
  const double common = 2.0 * std::max(call.in(0).scale(), call.in(1).scale());
  const auto aligned = [&](int k) {
    return scale_by(centered(call[k], call.in(k)) * (1 << extra_bits), call.in(k).scale() / common);
  };
  return {aligned(0), aligned(1), std::ldexp(common, -extra_bits)};
}

std::optional<int> exact_log2(float scale) {
  const float logarithm = std::log2(scale);
  if (std::abs(logarithm - std::round(logarithm)) >= 1e-3F) return std::nullopt;
  return static_cast<int>(std::round(logarithm));
}

template <class Options>
Value add_or_subtract(Call& call, Op op) {
  const auto& options = call.options<Options>();
  if (!call.is_quantized())
    return activate(ops::apply(op, {call[0], call[1]}), options.activation());
  const Encoding out = call.out();
  if (out.dtype == DType::i16 && options.power_of_two_scales()) {
    const auto left = exact_log2(call.in(0).scale());
    const auto right = exact_log2(call.in(1).scale());
    const auto result = exact_log2(out.scale());
    if (left && right && result && std::max(*left, *right) == *result) {
      return encode(
          ops::apply(op, {rounding_shift(centered(call[0], call.in(0)), *result - *left),
                          rounding_shift(centered(call[1], call.in(1)), *result - *right)}),
          out, options.activation());
    }
  }
  const auto [left, right, unit] = align_scales(call, out.dtype == DType::i16 ? 15 : 20);
  return encode(scale_by(ops::apply(op, {left, right}), unit / out.scale()), out,
                options.activation());
}

Value multiply(Call& call) {
  const Activation activation = call.options<schema::MulOptions>().activation();
  if (!call.is_quantized()) return activate(call[0] * call[1], activation);
  const Value product = centered(call[0], call.in(0)) * centered(call[1], call.in(1));
  const float factor = call.in(0).scale() * call.in(1).scale() / call.out().scale();
  return encode(scale_by(product, factor), call.out(), activation);
}

Value divide(Call& call) {
  const Activation activation = call.options<schema::DivOptions>().activation();
  if (!call.is_quantized()) return activate(call[0] / call[1], activation);
  const Value divisor = centered(call[1], call.in(1));
  const Value dividend = centered(call[0], call.in(0)) * ops::sign(divisor);
  const Scaled inverse = reciprocal({abs(divisor), 31});
  const Value headroom = leading_zeros(maximum(dividend, ~dividend) * 2 + 1);
  const Value quotient = multiply_and_shift(dividend << headroom, inverse.multiplier, 0);
  const Multiplier factor(call.in(0).scale() / (call.in(1).scale() * call.out().scale()));
  const Value shift = factor.shift + inverse.shift - headroom;
  const Value scaled = multiply_and_shift(quotient, factor.value, clip(shift, -31, 0));
  return encode(select(less(shift, -31), 0, scaled), call.out(), activation);
}

Value squared_difference(Call& call) {
  if (!call.is_quantized()) {
    const Value difference = call[0] - call[1];
    return difference * difference;
  }
  const auto [left, right, unit] = align_scales(call, call.in().dtype == DType::i16 ? 0 : 7);
  const Value difference = left - right;
  return encode(scale_by(difference * difference, unit * unit / call.out().scale()), call.out());
}

Value floor_divide(Call& call) {
  const Value a = call[0];
  const Value b = call[1];
  if (is_float(a.dtype())) return floor(a / b);
  return a / b - convert(~equal(a % b, ops::floor_modulo(a, b)), a.dtype());
}

Value add_all(Call& call) {
  const bool quantized = call.is_quantized();
  const auto term = [&](size_t k) {
    if (quantized && call.in(k).scale() != call.in().scale())
      fail("the inputs have different scales");
    return quantized ? centered(call[k], call.in(k)) : call[k];
  };
  Value sum = term(0);
  for (size_t k = 1; k < call.inputs.size(); ++k) sum = sum + term(k);
  return quantized ? encode_sum(sum, call.in(), call.out()) : sum;
}

/// An input of a comparison.
Value comparable(const Call& call, int k) {
  if (!call.is_quantized() || bits(call.in().dtype) != 8) return call[k];
  return scale_by(centered(call[k], call.in(k)) * 256, call.in(k).scale());
}

Value compare(const Call& call, Op op, int first) {
  return ops::apply(op, {comparable(call, first), comparable(call, 1 - first)});
}

/// A condition of one axis chooses whole rows.
Value select_rows(Call& call) {
  const Value condition =
      call[0].rank() == 1 && call[1].rank() > 1 ? align(call[0], 0, call[1].rank()) : call[0];
  return select(condition, call[1], call[2]);
}

Value quantize_operator(Call& call) {
  if (is_float(call[0].dtype())) return quantize(call[0], call.out());
  const double factor = static_cast<double>(call.in().scale()) / call.out().scale();
  const Value distance = centered(call[0], call.in());
  return encode(factor == 1 ? distance : scale_by(distance, factor), call.out());
}

Value arc_tangent(Call& call) {
  const Value y = call[0];
  const Value x = call[1];
  const DType word = integer_dtype(bits(x.dtype()), true);
  const auto has_minus = [&](Value value) { return less(bitcast(value, word), 0); };
  const Value slope = select(equal(abs(y), abs(x)), ops::sign(abs(y)), abs(y / x));
  const Value acute = ops::apply(Op::atan, {slope});
  const Value angle = select(has_minus(x), std::acos(-1.0) - acute, acute);
  return select(has_minus(y), -angle, angle);
}

}  // namespace

Operators arithmetic_operators() {
  return {
      {"ADD", [](Call& c) { return add_or_subtract<schema::AddOptions>(c, Op::add); }},
      {"ADD_N", add_all},
      {"ATAN2", arc_tangent},
      {"BITWISE_XOR", [](Call& c) { return ops::apply(Op::bit_xor, {c[0], c[1]}); }},
      {"CAST", [](Call& c) { return ops::cast(c[0], c.out().dtype); }},
      {"DEQUANTIZE", [](Call& c) { return convert(dequantize(c[0], c.in()), c.out().dtype); }},
      {"DIV", divide},
      {"EQUAL", [](Call& c) { return compare(c, Op::equal, 0); }},
      {"FLOOR_DIV", floor_divide},
      {"FLOOR_MOD", [](Call& c) { return ops::floor_modulo(c[0], c[1]); }},
      {"GREATER", [](Call& c) { return compare(c, Op::less, 1); }},
      {"GREATER_EQUAL", [](Call& c) { return compare(c, Op::less_equal, 1); }},
      {"LESS", [](Call& c) { return compare(c, Op::less, 0); }},
      {"LESS_EQUAL", [](Call& c) { return compare(c, Op::less_equal, 0); }},
      {"LOGICAL_AND", [](Call& c) { return c[0] & c[1]; }},
      {"LOGICAL_NOT", [](Call& c) { return ~c[0]; }},
      {"LOGICAL_OR", [](Call& c) { return c[0] | c[1]; }},
      {"MAXIMUM", [](Call& c) { return maximum(c[0], c[1]); }},
      {"MINIMUM", [](Call& c) { return minimum(c[0], c[1]); }},
      {"MUL", multiply},
      {"NOT_EQUAL", [](Call& c) { return ~compare(c, Op::equal, 0); }},
      {"POW", [](Call& c) { return ops::power(c[0], c[1]); }},
      {"QUANTIZE", quantize_operator},
      {"RIGHT_SHIFT", [](Call& c) { return c[0] >> clip(c[1], 0, bits(c[0].dtype()) - 1); }},
      {"SELECT", select_rows},
      {"SELECT_V2", [](Call& c) { return select(c[0], c[1], c[2]); }},
      {"SQUARED_DIFFERENCE", squared_difference},
      {"SUB", [](Call& c) { return add_or_subtract<schema::SubOptions>(c, Op::subtract); }},
  };
}

}  // namespace ingot::tflite
