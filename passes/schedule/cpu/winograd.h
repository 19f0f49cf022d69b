// Convolution by Winograd's minimal filtering, along one axis or two. Along each, n results of a
// filter of r taps come from a patch of n + r - 1 inputs with as many multiplications, not n × r.
// Patches and weights are transformed, each point of a patch is one matrix product over all else
// that the convolution sums, and the products are transformed back.
//
// Floats round more than in the direct sum, which winograd_guard.h keeps within bounds.
// Bytes are transformed and multiplied as i16, and their sums are exact: the fractions are cleared
// by a common denominator, which is divided out last.
#pragma once

#include <vector>

#include "passes/graph/contraction.h"
#include "passes/schedule/cpu/loops.h"
#include "passes/schedule/cpu/tile.h"

namespace ingot::cpu {

/// The algorithm for one axis. It interpolates at 0, at ±1, ±2 and ±1/2 as needed, and at infinity.
struct MinimalFilter {
  int taps = 0;
  int points = 0;  // 4, 6 or 8

  int results() const { return points - taps + 1; }

  Values transform_inputs(KernelWriter& writer, const Values& inputs) const;
  Values transform_products(KernelWriter& writer, const Values& products) const;
  /// A transformed weight is the filter's polynomial at a point, times that point's scale. Integer
  /// weights leave the scale to the products.
  Value weight(KernelWriter& writer, int point, const std::function<Value(int)>& tap) const;
  double scale(int point) const;
  /// The way back, for floats: a tap from the transformed weights, to within rounding.
  Value recover_tap(KernelWriter& writer, int tap, const std::function<Value(int)>& weight) const;

  /// With up to 6 points, all else is whole: this times any scale, and so the factors by which
  /// transforms can enlarge their operands.
  int64_t denominator() const;
  int64_t input_growth() const;
  int64_t weight_growth() const;
};

/// Transforms [taps of each filter..., panel, n] weights, of f32 or i16, into [panel, point, n].
Tensor transform_weights(const Tensor& weights, const std::vector<MinimalFilter>& filters);

struct Winograd {
  /// With a stride, each phase of the input has a shorter filter of its own, and they are summed.
  /// Without one, a long filter is cut into segments, which are summed likewise. With a dilation,
  /// that many patches are interleaved.
  struct Axis {
    int position;  // axes of the domain
    int tap;
    int64_t stride;
    int64_t dilation;
    int64_t segments = 1;
    MinimalFilter filter;

    /// Its phases or its segments.
    int64_t parts() const { return stride * segments; }
    /// Which of the contraction's taps is tap `own` of a part.
    Index tap_of(const Index& part, const Index& own) const {
      return segments > 1 ? part * filter.taps + own : part + own * stride;
    }
  };

  Contraction contraction;
  MatrixInstruction instruction;
  std::vector<Axis> axes;
  /// Weights are transformed along the last axis in registers, so the stored ones grow less.
  bool is_late = false;
  Sweep summed;           // the reduced axes, of which a transformed one keeps only its parts
  Tensor channel_scales;  // of floats; see `WeightSurvey`

  TileShape tile;
  int64_t tiles_per_block = 0;  // a block's patches are transformed together, and stay in cache
  int64_t chunk = 0;            // of the steps; its weights stay in cache for all late points

  bool is_exact() const { return contraction.accumulator == DType::i32; }
  /// Of transformed inputs and weights. A step multiplies four bytes of them.
  DType operands() const { return instruction.a; }
  int depth_a_step() const { return instruction.k; }
  /// Whether the direct path gets a copy of the weights, as it does if they are few. Otherwise it
  /// recovers them from their transforms, and loses digits of a tap far below its neighbours.
  bool keeps_plain_weights() const;
  /// Of exact sums, over all axes.
  int64_t denominator() const;

  /// The contraction's domain, with parts in place of taps.
  Shape domain() const;
  /// The point of the contraction's domain whose input lies `steps` into a patch along each axis.
  Indices input_point(Indices corner, const Dims& steps) const;
  /// The same for the result that lies `steps` into it, and the guards that it does not overhang.
  Indices result_point(Indices corner, const Indices& steps) const;
  Indices within_result(const Indices& point) const;
  /// The extents of the M axes, counted in patches.
  Shape patches() const;
  /// The points and the results of one patch, along each transformed axis.
  Dims sides() const;
  Dims results() const;
  /// Those that make up the depth, outermost first.
  std::vector<int> depth_axes() const;

  int points() const;
  int late_points() const { return is_late ? axes.back().filter.points : 1; }
  int late_taps() const { return is_late ? axes.back().filter.taps : 1; }
  int stored_points() const { return points() / late_points(); }
  int64_t depth() const { return element_count(extents_of(domain(), contraction.k)); }
  int64_t steps() const { return depth() / depth_a_step(); }
  int64_t columns() const { return contraction.size(contraction.n); }
  int64_t panels() const { return ceil_div(columns(), tile.width()); }
  int64_t tiles() const { return ceil_div(element_count(patches()), tile.rows); }
  int64_t blocks() const { return ceil_div(tiles(), tiles_per_block); }
  int64_t weights() const {
    return panels() * stored_points() * depth() * late_taps() * tile.width();
  }
};

void write_winograd(KernelWriter& writer, const Winograd& winograd);

}  // namespace ingot::cpu
