#include "aot/import/ops/resize.h"

#include <algorithm>
#include <cmath>

#include "aot/import/ops/fold.h"
#include "aot/import/ops/indexing.h"
#include "aot/import/ops/movement.h"
#include "aot/import/ops/reduction.h"

namespace ingot::ops {
namespace {

using Grid = Resize::Grid;
using Rounding = Resize::Rounding;

Value number(Value beside, const Index& index) {
  return iota(beside.graph(), DType::f32, {}, index);
}

/// The scale, if it is the same at every length; otherwise zero.
double fixed_scale(const Index& input, const Resize::Axis& along) {
  if (along.scale != 0 || along.varying_scale) return along.scale;
  if (along.extent * input.high() != input * along.extent.high()) return 0;
  return static_cast<double>(along.extent.high()) / static_cast<double>(input.high());
}

/// ONNX Runtime works this grid out in f64, and rounds once. Fixed lengths let that be done here,
/// so that the target needs no f64.
Value symmetric_positions(Value at, Value offset, Value scale) {
  const auto positions = [&](DType dtype) {
    const Value centres = (convert(at, dtype) + 0.5) / convert(scale, dtype);
    return convert(convert(offset, dtype) + centres - 0.5, DType::f32);
  };
  const std::optional<Tensor> known = Folder(at.graph()).tensor(positions(DType::f64).id());
  return known ? constant(at.graph(), *known) : positions(DType::f32);
}

/// Where each output position lies in the input. Like the runtimes that models are made with, this
/// works in f32: a position on the edge between two pixels must fall the same way.
Value source_positions(Value x, const Resize::Axis& along, Grid grid) {
  Graph& graph = x.graph();
  const Value at = arange(graph, DType::f32, along.extent);
  const Value input = number(x, x.extent(along.axis));
  const Value output = number(x, along.extent);
  Value scale = along.varying_scale;
  if (!scale) scale = along.scale != 0 ? full(graph, DType::f32, along.scale) : output / input;
  const Value centred = (at + 0.5) / scale - 0.5;
  const Value is_single = equal(output, 1);
  switch (grid) {
    case Grid::half_pixel: return centred;
    case Grid::half_pixel_symmetric:
      return symmetric_positions(at, input * 0.5 * (1 - output / (scale * input)), scale);
    case Grid::half_pixel_or_first: return select(is_single, 0, centred);
    case Grid::half_pixel_unshifted: return (at + 0.5) / scale;
    case Grid::align_corners: return select(is_single, 0, at * (input - 1) / (output - 1));
    case Grid::asymmetric: return at / scale;
    case Grid::crop: break;
  }
  const Value inside = at * (along.end - along.start) * (input - 1) / (output - 1);
  return select(is_single, (input - 1) * (0.5 * (along.start + along.end)),
                (input - 1) * along.start + inside);
}

/// Whether nearest-neighbour resizing by a whole factor just repeats each element.
bool repeats_elements(const Resize& how) {
  const bool rounds_down = how.rounding == Rounding::down;
  switch (how.grid) {
    case Grid::asymmetric:
    case Grid::half_pixel_unshifted: return rounds_down;
    case Grid::half_pixel:
    case Grid::half_pixel_symmetric:
    case Grid::half_pixel_or_first: return !rounds_down && how.rounding != Rounding::up;
    default: return false;
  }
}

Value clamped(Value positions, const Index& extent) {
  return convert(clip(positions, 0, number(positions, extent - 1)), DType::i32);
}

Value rounded(Value positions, Rounding rounding) {
  // A scale that f32 cannot hold moves a tie off the half. This is ONNX Runtime's allowance.
  constexpr double tie_tolerance = 1e-6;
  const Value below = floor(positions);
  const Value past_half = positions - below - 0.5;
  switch (rounding) {
    case Rounding::half_down: return select(less_equal(past_half, tie_tolerance), below, below + 1);
    case Rounding::half_up: return select(less(past_half, -tie_tolerance), below, below + 1);
    case Rounding::up: return ceil(positions);
    case Rounding::down: break;
  }
  return below;
}

Value resize_nearest(Value x, const Resize::Axis& along, const Resize& how) {
  const Index input = x.extent(along.axis);
  const double scale = fixed_scale(input, along);
  const auto factor = static_cast<int64_t>(scale);
  if (factor >= 1 && static_cast<double>(factor) == scale && repeats_elements(how)) {
    Shape shape = x.shape();
    shape[along.axis] = along.extent;
    Indices coordinates = axes(shape);
    coordinates[along.axis] = coordinates[along.axis] / factor;
    return view(x, shape, coordinates);
  }
  return take_unwrapped(
      x, clamped(rounded(source_positions(x, along, how.grid), how.rounding), input), along.axis);
}

/// What a gather reads is stored first, so a camera's bytes are taken before they become floats.
Value take_pixels(Value x, Value positions, int along) {
  const Node& node = x.graph()[x.id()];
  const auto* map = node.as<node::Map>();
  const Value source = map && map->op == Op::convert ? Value(x.graph(), node.operands[0]) : x;
  return convert(take_unwrapped(is_float(source.dtype()) ? x : source, positions, along),
                 x.dtype());
}

Value resize_filtered(Value x, const Resize::Axis& along, const Resize& how) {
  const Index input = x.extent(along.axis);
  const double narrowing = how.antialias ? std::min(fixed_scale(input, along), 1.0) : 1.0;
  if (narrowing == 0) fail("antialiasing needs one scale for all lengths");
  const bool is_cubic = how.filter == Resize::Filter::cubic;
  const auto reach = static_cast<int64_t>(std::ceil((is_cubic ? 2 : 1) / narrowing));

  // Tables of [output position, tap].
  const Value centre = unsqueeze(source_positions(x, along, how.grid), {1});
  const Value taps =
      floor(centre) + iota(x.graph(), DType::f32, {2 * reach}, axis(0, 2 * reach) + 1 - reach);
  const Value distance = abs(taps - centre) * narrowing;
  Value weights =
      is_cubic ? cubic_weight(distance, how.cubic_coefficient) : maximum(1 - distance, 0);
  if (how.exclude_outside) {
    weights = select(less_equal(0, taps) & less(taps, number(x, input)), weights, 0);
  }
  if (how.exclude_outside || how.antialias) weights = weights / sum(weights, {1}, true);
  weights = convert(weights, x.dtype());
  const Value positions = clamped(taps, input);

  // A few taps are best written out, since the sum then fuses with whatever follows.
  constexpr int64_t short_reach = 2;
  if (reach > short_reach) {
    return sum(take_pixels(x, positions, along.axis) * align(weights, along.axis, x.rank() + 1),
               {along.axis + 1}, false);
  }
  Value total;
  for (int64_t tap = 0; tap < 2 * reach; ++tap) {
    const Value term = take_pixels(x, pick(positions, 1, tap), along.axis) *
                       align(pick(weights, 1, tap), along.axis, x.rank());
    total = total ? total + term : term;
  }
  return total;
}

bool changes(Value x, const Resize::Axis& along, const Resize& how) {
  return along.extent != x.extent(along.axis) || along.varying_scale ||
         (along.scale != 0 && along.scale != 1) ||
         (how.grid == Grid::crop && (along.start != 0 || along.end != 1));
}

}  // namespace

Value cubic_weight(Value distance, double coefficient) {
  const Value d = distance;
  const Value near = (d * (coefficient + 2) - (coefficient + 3)) * d * d + 1;
  const Value far = (((d - 5) * d + 8) * d - 4) * coefficient;
  return select(less_equal(d, 1), near, select(less(d, 2), far, 0));
}

Value resize(Value x, const Resize& how) {
  const DType dtype = x.dtype();
  const bool is_nearest = how.filter == Resize::Filter::nearest;
  if (!is_nearest) x = is_float(dtype) ? widen(x) : convert(x, DType::f32);
  Value inside;
  // The last axis cannot be resized by whole vectors, so when enlarging it goes first.
  std::vector<Resize::Axis> order = how.axes;
  if (is_float(dtype) && !order.empty() &&
      order.back().extent.high() > x.extent(order.back().axis).high()) {
    std::ranges::reverse(order);
  }
  for (Resize::Axis along : order) {
    along.axis = x.axis(along.axis);
    if (along.extent.low() < 0) fail("a size is negative");
    if (!changes(x, along, how)) continue;
    if (x.extent(along.axis) == 0) fail("an empty axis cannot be resized");
    if (how.grid == Grid::crop) {
      const Value at = align(source_positions(x, along, how.grid), along.axis, x.rank());
      const Value here = less_equal(0, at) & less_equal(at, number(x, x.extent(along.axis) - 1));
      inside = inside ? inside & here : here;
    }
    x = is_nearest || along.extent == 0 ? resize_nearest(x, along, how)
                                        : resize_filtered(x, along, how);
  }
  if (inside) x = select(inside, x, how.outside);
  const bool rounds =
      !is_nearest && !is_float(dtype) && (how.antialias || how.filter == Resize::Filter::cubic);
  return convert(rounds ? round(x) : x, dtype);
}

}  // namespace ingot::ops
