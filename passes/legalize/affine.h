// A real tensor as other tensors and constants, and the i32 arithmetic that computes with it.
#pragma once

#include <cmath>
#include <optional>
#include <vector>

#include "passes/legalize/coefficients.h"

namespace ingot {

/// clamp(the sum of the terms + offset, low, high), within `error` of the tensor that it stands
/// for.
struct Affine {
  struct Term {
    NodeId values;         // for fixed point, integers of any dtype that i32 holds
    double magnitude = 0;  // that none of them passes
    Coefficients scale = 1;
  };

  std::vector<Term> terms;
  Coefficients offset = 0;
  Coefficients low = -HUGE_VAL;
  Coefficients high = HUGE_VAL;
  Coefficients error = 0;

  bool is_clamped() const { return !low.are(-HUGE_VAL) || !high.are(HUGE_VAL); }
  /// On the magnitude before and after the clamp, and of every partial sum.
  Coefficients bound() const;

  Affine plus(const Coefficients& addend) const;
  Affine times(const Coefficients& factor) const;
  Affine between(const Coefficients& floor, const Coefficients& ceiling) const;
  /// A form of one term with its coefficients as `Coefficients::at` gives them.
  std::optional<Affine> at(const Indices& coordinates, const Shape& shape) const;
};

/// Adds i32 arithmetic on tensors of one shape to a graph. None of it overflows.
class FixedPointWriter {
 public:
  FixedPointWriter(Graph& graph, Shape shape) : graph_(graph), shape_(std::move(shape)) {}

  /// The same as one i32 term of at most `most`, with a positive scale, and no offset or clamp.
  Affine collapse(const Affine& x, double most = 0x1p27);
  /// The same in a given unit, of which `x.bound()` must be under 2^30.
  Affine in_units(const Affine& x, const Coefficients& unit);

  /// round(x) + zero point, saturated to `dtype`. The value that is rounded is at most 1/2 from the
  /// exact one. There is no node if that cannot be proved.
  NodeId quantize(const Affine& x, const Coefficients& zero_point, DType dtype);

  NodeId apply(Op op, NodeId x, const Coefficients& operand);
  /// x × factor, less than 1 out.
  NodeId requantize(NodeId x, const Coefficients& factor);

 private:
  NodeId multiply_and_shift(const Affine& x, const Coefficients& zero_point);
  NodeId rescale(const Affine& x, const Coefficients& zero_point);

  Graph& graph_;
  Shape shape_;
};

}  // namespace ingot
