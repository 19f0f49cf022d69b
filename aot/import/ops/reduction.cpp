#include "aot/import/ops/reduction.h"

#include <algorithm>
#include <limits>

#include "aot/import/ops/conform.h"
#include "aot/import/ops/indexing.h"
#include "aot/import/ops/lengths.h"
#include "aot/import/ops/movement.h"

namespace ingot::ops {
namespace {

Value reduce_axes(Value x, const Dims& axes, bool keep_axes, node::Reduce how) {
  std::vector<bool> reduced(x.rank());
  for (const int64_t number : axes) reduced[x.axis(number)] = true;
  const auto rank = static_cast<int>(keep_axes ? x.rank() : std::ranges::count(reduced, false));
  Shape shape;
  for (int i = 0; i < x.rank(); ++i) {
    const Index extent = x.extent(i);
    if (reduced[i]) {
      how.access.coordinates.push_back(axis(rank + static_cast<int>(how.extents.size()), extent));
      how.extents.push_back(extent);
      if (keep_axes) shape.emplace_back(1);
    } else {
      how.access.coordinates.push_back(axis(static_cast<int>(shape.size()), extent));
      shape.push_back(extent);
    }
  }
  return reduce(x, shape, std::move(how));
}

/// How many elements the axes span, as a scalar of the dtype of `x`.
Value count_along(Value x, const Dims& axes) {
  std::vector<bool> seen(x.rank());
  Value count = full(x.graph(), x.dtype(), 1);
  for (const int64_t number : axes) {
    if (!seen[x.axis(number)]) count = count * iota(x.graph(), x.dtype(), {}, x.extent(number));
    seen[x.axis(number)] = true;
  }
  return count;
}

/// log(sum(exp(x))), where the largest x is zero. Its term of 1 stays out of the sum, in which it
/// would round away the others when they are tiny.
Value log_sum_exp_of_shifted(Value x, const Dims& axes, bool keep_axes) {
  const Value is_largest = equal(x, 0);
  const Value ties = sum(convert(is_largest, x.dtype()), axes, keep_axes) - 1;
  return apply(Op::log1p, {sum(select(is_largest, 0, exp(x)), axes, keep_axes) + ties});
}

}  // namespace

Dims axes_from(Value x, int64_t first) {
  Dims axes;
  for (int64_t i = first < 0 ? x.axis(first) : first; i < x.rank(); ++i) axes.push_back(i);
  return axes;
}

Value reduce(Value x, const Shape& shape, node::Reduce how) {
  Graph& graph = x.graph();
  if (!x.is_empty() && element_count(shape) > 0) {
    return {graph, graph.reduce(x.id(), shape, std::move(how))};
  }
  if (how.result != node::Reduce::Result::value) return full(graph, DType::i64, 0, shape);
  return full(graph, identity(how.op, x.dtype()), shape);
}

Value reduce(Op op, Value x, const Dims& axes, bool keep_axes) {
  if (axes.empty()) return x;
  if (x.dtype() == DType::boolean && op == Op::min) op = Op::bit_and;
  if (x.dtype() == DType::boolean && op == Op::max) op = Op::bit_or;
  if (!accepts(op, x.dtype()))
    fail("{} cannot be reduced by {}", to_string(x.dtype()), info(op).name);
  const Value operand = op == Op::add || op == Op::multiply ? widen(x) : x;
  return convert(reduce_axes(operand, axes, keep_axes, {op}), x.dtype());
}

Value sum(Value x, const Dims& axes, bool keep_axes) { return reduce(Op::add, x, axes, keep_axes); }

Value mean(Value x, const Dims& axes, bool keep_axes) {
  const Value wide =
      convert(x, bits(x.dtype()) < 32 && is_integer(x.dtype()) ? DType::i32 : widened(x.dtype()));
  const Value total = sum(wide, axes, keep_axes);
  const Value count = count_along(wide, axes);
  return convert(is_float(x.dtype()) ? total * (1 / count) : total / count, x.dtype());
}

Value l2_norm(Value x, const Dims& axes, bool keep_axes) {
  const Value wide = widen(x);
  if (x.dtype() == DType::f16) return sqrt(sum(wide * wide, axes, keep_axes));
  // Only extreme rows are scaled, and by a power of two, which changes no digit.
  const double extreme = x.dtype() == DType::f64 ? 0x1p360 : 0x1p45;
  const double factor = extreme * extreme;
  const Value largest = reduce(Op::max, abs(wide), axes, true);
  const Value one = full(x.graph(), wide.dtype(), 1);
  const Value scale =
      select(less(extreme, largest), 1 / factor, select(less(largest, 1 / extreme), factor, one));
  const Value scaled = wide * scale;
  const Value norm = sqrt(sum(scaled * scaled, axes, keep_axes));
  return norm / reshape(scale, norm.shape());
}

Value log_sum_exp(Value x, const Dims& axes, bool keep_axes) {
  const Value wide = is_float(x.dtype()) ? widen(x) : convert(x, DType::f32);
  const Value largest = reduce(Op::max, wide, axes, true);
  const Value shift =
      select(less(abs(largest), std::numeric_limits<double>::infinity()), largest, 0);
  const Value excess = log_sum_exp_of_shifted(wide - shift, axes, keep_axes);
  return convert(excess + reshape(shift, excess.shape()), x.dtype());
}

Value arg_reduce(Op op, Value x, int64_t axis, bool keep_axis, bool last_of_ties) {
  using Result = node::Reduce::Result;
  if (x.extent(axis) == 0) fail("an empty axis has no {}", info(op).name);
  if (x.dtype() == DType::boolean) x = convert(x, DType::u8);
  return reduce_axes(
      x, {axis}, keep_axis,
      {.op = op, .result = last_of_ties ? Result::last_position : Result::first_position});
}

Value softmax(Value x, const Dims& axes) {
  const Value wide = widen(x);
  const Value exponentials = exp(wide - reduce(Op::max, wide, axes, true));
  return convert(exponentials * (1 / sum(exponentials, axes, true)), x.dtype());
}

Value log_softmax(Value x, const Dims& axes) {
  const Value wide = widen(x);
  const Value shifted = wide - reduce(Op::max, wide, axes, true);
  return convert(shifted - log_sum_exp_of_shifted(shifted, axes, true), x.dtype());
}

Standardized standardize(Value x, const Dims& axes, double epsilon) {
  const Value wide = widen(x);
  const Value centre = mean(wide, axes, true);
  const Value centred = wide - centre;
  const Value inverse = 1 / sqrt(mean(centred * centred, axes, true) + epsilon);
  return {centred * inverse, centre, inverse};
}

Value rms_normalize(Value x, const Dims& axes, double epsilon) {
  const Value wide = widen(x);
  return wide * (1 / sqrt(mean(wide * wide, axes, true) + epsilon));
}

Value scale_and_shift(Value x, Value scale, Value bias) {
  if (scale) x = x * convert(scale, x.dtype());
  return bias ? x + convert(bias, x.dtype()) : x;
}

Value cumulate(Op op, Value x, int64_t axis, bool exclusive, bool reverse) {
  const int along = x.axis(axis);
  if (x.is_empty()) return x;
  if (reverse) return flip(cumulate(op, flip(x, along), along, exclusive, false), along);
  Graph& graph = x.graph();
  Value operand = widen(x);
  if (exclusive) {
    Indices before(x.rank(), 0);
    Indices after(x.rank(), 0);
    before[along] = 1;
    after[along] = -1;
    operand = pad(operand, before, after, PadMode::constant,
                  full(graph, operand.dtype(), op == Op::multiply ? 1 : 0));
  }
  return convert(Value(graph, graph.scan(operand.id(), op, along)), x.dtype());
}

TopK top_k(Value x, int64_t axis, const Index& count, bool largest) {
  if (count.low() < 0 || never_negative(count - x.extent(axis) - 1)) {
    fail("{} elements cannot be chosen from axis {} of shape {}", to_string(count), axis,
         to_string(x.shape()));
  }
  Graph& graph = x.graph();
  if (const Index spare = x.extent(axis) - count;
      !never_negative(spare) || count.high() > x.extent(axis).high()) {
    Shape enough = x.shape();
    enough[x.axis(axis)] = max(x.extent(axis), count);
    x = require_not_negative(with_extents(x, enough), spare,
                             "there are fewer elements than are to be chosen");
  }
  if (x.is_empty() || count == 0) {
    const Value none = slice(x, axis, 0, count);
    return {none, full(graph, DType::i64, 0, none.shape())};
  }
  const Value positions(graph, graph.sort(x.id(), x.axis(axis), largest, count));
  Indices coordinates = axes(positions.shape());
  coordinates[x.axis(axis)] = loaded(0, x.extent(axis));
  return {gather(x, {positions}, positions.shape(), coordinates), positions};
}

}  // namespace ingot::ops
