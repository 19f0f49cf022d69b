// Operators whose results have a size that the data decides.
#include <array>
#include <limits>

#include "aot/import/onnx/operators.h"
#include "aot/import/ops/indexing.h"
#include "aot/import/ops/movement.h"
#include "aot/import/ops/reduction.h"
#include "aot/import/ops/suppression.h"

namespace ingot::onnx {
namespace {

using namespace ops;

Value as_vector(Value x) { return reshape(x, {product(x.shape())}); }

Index extent_of(Call& call, Value count, const Index& capacity) {
  if (const std::optional<Tensor> known = call.try_known(count)) return known->at(0).as_integer();
  if (call.scope().region().loop)
    fail("a size that depends on the data is not supported inside a loop");
  return call.scope().translation().counts.add(count, capacity.high());
}

/// The positions of the true elements of a vector.
Value true_positions(Call& call, Value flags) {
  const Compaction found = compact(flags);
  return slice(found.positions, 0, 0, extent_of(call, found.count, flags.extent(0)));
}

Values coordinates_of(Value positions, const Shape& shape) {
  Values coordinates(shape.size());
  for (size_t i = shape.size(); i-- > 0;) {
    const Value extent = iota(positions.graph(), DType::i64, {}, shape[i]);
    coordinates[i] = positions % extent;
    positions = positions / extent;
  }
  return coordinates;
}

Results non_zero(Call& call) {
  const Value x = call.input(0);
  Value unshared;
  Value& positions =
      call.scope().region().loop ? unshared : call.scope().translation().non_zeros[x.id()];
  if (!positions) positions = true_positions(call, as_vector(convert(x, DType::boolean)));
  if (x.rank() == 0) return full(call.graph(), DType::i64, 0, {0, positions.extent(0)});
  return stack(coordinates_of(positions, x.shape()), 0);
}

Results compress(Call& call) {
  const Value x = call.has("axis") ? call.input(0) : as_vector(call.input(0));
  const int64_t along = call.integer("axis", 0);
  const Value flags = call.input(1);
  require_rank(flags, 1, "the condition");
  return take_unwrapped(
      x, true_positions(call, slice(flags, 0, 0, min(flags.extent(0), x.extent(along)))), along);
}

/// The positions that sort the rows of a matrix, by one stable sort a column from the last.
Value row_order(Value rows) {
  constexpr int64_t most_columns = 256;
  if (rows.size(1) > most_columns)
    fail("slices to compare are limited to {} elements", most_columns);
  Value order = arange(rows.graph(), DType::i64, rows.extent(0));
  for (int64_t column = rows.size(1); column-- > 0;) {
    const Value keys = take_unwrapped(pick(rows, 1, column), order, 0);
    order = take_unwrapped(order, top_k(keys, 0, rows.extent(0), false).positions, 0);
  }
  return order;
}

Results unique(Call& call) {
  Graph& graph = call.graph();
  const Value x = call.has("axis") ? call.input(0) : as_vector(call.input(0));
  const int64_t along = call.integer("axis", 0);
  Value rows = flatten_at(move_axis(x, along, 0), 1);
  if (rows.dtype() == DType::boolean) rows = convert(rows, DType::u8);
  const Index size = rows.extent(0);
  const Value position = arange(graph, DType::i64, size);
  const Value zeros = full(graph, DType::i64, 0, {size});

  const Value order = row_order(rows);
  const Value sorted = take_unwrapped(rows, order, 0);
  const Value starts_group =
      reduce(Op::bit_or, ~equal(sorted, pad(sorted, {1, 0}, {-1, 0})), {1}, false) |
      equal(position, 0);
  const Compaction starts = compact(starts_group);
  Value first = take_unwrapped(order, starts.positions, 0);
  Value group = put_along(zeros, order,
                          cumulate(Op::add, convert(starts_group, DType::i64), 0, false, false) - 1,
                          0, std::nullopt);
  if (!call.flag("sorted", true)) {
    const TopK by_appearance =
        top_k(select(less(position, starts.count), first, iota(graph, DType::i64, {}, size)), 0,
              size, false);
    first = by_appearance.values;
    group = take_unwrapped(put_along(zeros, by_appearance.positions, position, 0, std::nullopt),
                           group, 0);
  }
  const Value sizes = put_along(zeros, group, zeros + 1, 0, Op::add);
  const Index count = extent_of(call, starts.count, size);
  first = slice(first, 0, 0, count);
  return {take_unwrapped(x, first, along), first, group, slice(sizes, 0, 0, count)};
}

Boxes boxes_of(Value boxes, bool by_centre) {
  const Values pairs = split(widen(boxes), -1, {2, 2});
  if (by_centre) return {pairs[0] - pairs[1] * 0.5, pairs[0] + pairs[1] * 0.5};
  return {minimum(pairs[0], pairs[1]), maximum(pairs[0], pairs[1])};
}

/// Pads an axis to its bound, so that the loop's shapes are fixed.
Value at_capacity(Value x, int along, double fill) {
  Indices after(x.rank(), 0);
  after[along] = x.extent(along).high() - x.extent(along);
  return pad(x, Indices(x.rank(), 0), after, PadMode::constant, full(x.graph(), x.dtype(), fill));
}

Results non_max_suppression(Call& call) {
  Graph& graph = call.graph();

  require_rank(call.input(0), 3, "the boxes");
  require_rank(call.input(1), 3, "the scores");
  if (call.input(0).extent(1) != call.input(1).extent(2))
    fail("there must be as many scores a class as boxes");
  const Value scores =
      at_capacity(widen(call.input(1)), 2, std::numeric_limits<double>::quiet_NaN());
  const auto scalar = [&](int input, DType dtype) {
    return call.has(input) ? convert(reshape(call.input(input), {}), dtype) : full(graph, dtype, 0);
  };
  const Value most = scalar(2, DType::i64);
  Index trips = scores.extent(2);
  if (const std::optional<Tensor> known = call.try_known(most))
    trips = min(trips, std::max<int64_t>(known->at(0).as_integer(), 0));
  if (trips == 0 || scores.is_empty()) return full(graph, DType::i64, 0, {0, 3});

  const Value kept = suppress(
      {.boxes = boxes_of(at_capacity(call.input(0), 1, 0), call.flag("center_point_box")),
       .scores = scores,
       .candidates = call.has(4) ? less(scalar(4, scores.dtype()), scores) : equal(scores, scores),
       .iou_threshold = scalar(3, scores.dtype()),
       .capacity = trips,
       .limit = most},
      call.scope().region().depth);
  const Value positions = true_positions(call, less_equal(0, as_vector(kept)));
  Values columns = coordinates_of(positions, kept.shape());
  columns[2] = take_unwrapped(as_vector(kept), positions, 0);
  return stack(columns, 1);
}

constexpr std::string_view counted = "Capacity plus count";

constexpr auto table = std::to_array<Operator>({
    {"Compress", compress, "axis", counted},
    {"NonMaxSuppression", non_max_suppression, "center_point_box", counted},
    {"NonZero", non_zero, "", counted},
    {"Unique", unique, "axis sorted", counted},
});

}  // namespace

Operators selection_operators() { return table; }

}  // namespace ingot::onnx
