#include "aot/import/onnx/quantization.h"

#include <array>

#include "aot/import/onnx/layers.h"
#include "aot/import/onnx/operators.h"
#include "aot/import/ops/cast.h"
#include "aot/import/ops/movement.h"
#include "aot/import/ops/quantize.h"
#include "aot/import/ops/reduction.h"

namespace ingot::onnx {
namespace {

using namespace ops;

/// A scale or zero point as a scalar, or else with the rank of `x`.
Value spread(Value parameters, Value x, int64_t axis, int64_t block) {
  if (!parameters) return parameters;
  if (element_count(parameters.shape()) == 1) return reshape(parameters, {});
  if (block <= 0)
    return parameters.rank() == 1 ? align(parameters, x.axis(axis), x.rank()) : parameters;
  const int along = x.axis(axis);
  Shape blocks = x.shape();
  blocks[along] = ceil_div(blocks[along], block);
  if (parameters.shape() != blocks) {
    fail("blocks of {} need scales of shape {}, not {}", block, to_string(blocks),
         to_string(parameters.shape()));
  }
  Indices coordinates = axes(x.shape());
  coordinates[along] = coordinates[along] / block;
  return view(parameters, x.shape(), coordinates);
}

Results quantize_linear(Call& call) {
  const Value scale = call.input(1);
  const Value zero_point = call.optional_input(2);
  const DType division = call.dtype(
      "precision",
      is_storage_only(scale.dtype()) || !is_float(scale.dtype()) ? DType::f32 : scale.dtype());
  const Value x = convert(call.input(0), division);
  const int64_t along = call.integer("axis", 1);
  const int64_t block = call.integer("block_size", 0);
  return quantize(x, spread(scale, x, along, block), spread(zero_point, x, along, block),
                  zero_point ? zero_point.dtype() : call.dtype("output_dtype", DType::u8),
                  call.flag("saturate", true));
}

Results dequantize_linear(Call& call) {
  const Value scale = call.input(1);
  Item real = dequantized(call.input(0), scale, call.optional_input(2), call.integer("axis", 1),
                          call.integer("block_size", 0));
  real.tensor = convert(
      real.tensor,
      call.dtype("output_dtype", is_storage_only(scale.dtype()) ? DType::f32 : scale.dtype()));
  return {real};
}

Results dynamic_quantize_linear(Call& call) {
  const Quantized result = quantize_dynamically(call.input(0));
  return {result.steps, result.scale, result.zero_point};
}

Results conv_integer(Call& call) {
  const Value x = call.input(0);
  const Value weights = call.input(1);
  return integer_convolve(x, call.folded(call.optional_input(2)), weights,
                          call.folded(call.optional_input(3)),
                          window_of(call, x.shape(), kernel_of(weights)), call.integer("group", 1));
}

Results matmul_integer(Call& call) {
  const Value a = call.input(0);
  const Value b = call.input(1);
  return integer_matmul(a, call.folded(spread(call.optional_input(2), a, -2, 0)), b,
                        call.folded(spread(call.optional_input(3), b, -1, 0)));
}

Results qlinear_conv(Call& call) {
  Value real = convolve_items(call, dequantized_input(call, 0), dequantized_input(call, 3, 0));
  if (call.has(8))
    real =
        real + align(dequantize(call.input(8), call.input(1) * call.input(4), {}), 1, real.rank());
  return requantized(call, real, 6);
}

Results qlinear_matmul(Call& call) {
  return requantized(
      call, multiply_items(call, dequantized_input(call, 0, -2), dequantized_input(call, 3, -1)),
      6);
}

constexpr std::string_view convolution = "auto_pad dilations group kernel_shape pads strides";

constexpr auto table = std::to_array<Operator>({
    {"ConvInteger", conv_integer, convolution},
    {"DequantizeLinear", dequantize_linear, "axis block_size output_dtype"},
    {"DynamicQuantizeLinear", dynamic_quantize_linear},
    {"MatMulInteger", matmul_integer},
    {"QLinearConv", qlinear_conv, convolution},
    {"QLinearMatMul", qlinear_matmul},
    {"QuantizeLinear", quantize_linear, "axis block_size output_dtype precision saturate"},
    {"com.microsoft.DequantizeLinear", dequantize_linear, "axis"},
    {"com.microsoft.QuantizeLinear", quantize_linear, "axis"},
});

}  // namespace

Item dequantized(Value steps, Value scale, Value zero_point, int64_t axis, int64_t block) {
  // Decoded before it is spread, a zero point is still seen to be one for each block.
  if (zero_point && (zero_point.dtype() == DType::i4 || zero_point.dtype() == DType::u4))
    zero_point = cast(zero_point, DType::i8);
  const Quantized parts{steps, spread(scale, steps, axis, block),
                        spread(zero_point, steps, axis, block)};
  Item real(broadcast(dequantize(steps, parts.scale, parts.zero_point), steps.shape()));
  if (!is_storage_only(scale.dtype()) &&
      (!zero_point || parts.zero_point.shape() == parts.scale.shape() ||
       parts.zero_point.rank() == 0)) {
    real.quantized = parts;
  }
  return real;
}

Item dequantized_input(const Call& call, int first, int64_t axis) {
  return dequantized(call.input(first), call.input(first + 1), call.optional_input(first + 2),
                     axis);
}

Value requantized(const Call& call, Value real, int scale_input) {
  const Value zero_point = call.optional_input(scale_input + 1);
  return quantize(real, spread(call.input(scale_input), real, 1, 0), spread(zero_point, real, 1, 0),
                  (zero_point ? zero_point : call.input(0)).dtype());
}

Quantized quantize_dynamically(Value x) {
  const Value least = minimum(reduce(Op::min, x, axes_from(x, 0), false), 0);
  const Value most = maximum(reduce(Op::max, x, axes_from(x, 0), false), 0);
  const Value scale = select(equal(least, most), 1, (most - least) / 255);
  const Value zero_point = convert(round(-least / scale), DType::u8);
  return {quantize(x, scale, zero_point, DType::u8), scale, zero_point};
}

Operators quantization_operators() { return table; }

}  // namespace ingot::onnx
