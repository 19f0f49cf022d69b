// Sums of activations times weights, in the three forms that TFLite has: all floats, all quantized,
// and hybrid, where float activations are quantized on the spot to meet integer weights.
#pragma once

#include "aot/import/tflite/quantized.h"

namespace ingot::tflite {

/// A linear function of `x`, with padding that reads as `fill`, and output channels last.
using Product = std::function<Value(Value x, Scalar fill, Value weights, DType accumulator)>;

struct Weights {
  Value value;
  Encoding encoding;
  int channel_axis;  // the one that is left when the others are summed over
  Product product;
};

/// Weights of shape [outputs, inputs], which act on the last axis.
Weights matrix(Value value, Encoding encoding);

/// The exact sums of (x - its zero point) × (weights - theirs) + bias, if there is one. They are
/// i64 if the bias is or if `wide`, and otherwise i32.
Value integer_sums(Value x, const Encoding& in, const Weights& weights, Value bias,
                   bool wide = false);

/// How a hybrid operator quantizes its activations: the last `shared_axes` share a scale.
struct Hybrid {
  bool asymmetric = false;
  int shared_axes = 1;
};

/// For float activations, whatever the weights are. The bias may be absent.
Value float_sums(Value x, const Weights& weights, Value bias, const Hybrid& hybrid);

/// Integers without their zero points, in the narrowest dtype that is sure to hold them.
Value without_zero_point(Value x, const Encoding& encoding);

}  // namespace ingot::tflite
