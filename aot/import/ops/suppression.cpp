// Each trip takes the next 32 candidates of every class. It drops those that overlap a box kept
// earlier, and settles the rest among themselves on masks with a bit for each.
#include "aot/import/ops/suppression.h"

#include <algorithm>
#include <limits>

#include "aot/import/ops/indexing.h"
#include "aot/import/ops/loop.h"
#include "aot/import/ops/movement.h"
#include "aot/import/ops/reduction.h"

namespace ingot::ops {
namespace {

constexpr int64_t block = 32;
/// The kept boxes that a block is compared with at once.
constexpr int64_t kept_at_once = 128;

/// Unlike `minimum` and `maximum` these may lose a NaN, which is in the box's area anyway.
Value lesser(Value a, Value b) { return select(less(a, b), a, b); }
Value greater(Value a, Value b) { return select(less(a, b), b, a); }

Value any(Value x, const Dims& axes) { return reduce(Op::bit_or, x, axes, false); }

/// `count` elements of the last axis from `start` on, and -1 beyond its end.
Value window(Value x, const Index& start, int64_t count) {
  const Shape shape{x.extent(0), x.extent(1), count};
  const Indices at = axes(shape);
  return view(x, shape,
              Access::padded({at[0], at[1], start + at[2]}, x.shape(), Scalar::of(x.dtype(), -1)));
}

/// The low and then the high corners of some boxes for each class: [batch, classes, 4, count].
Value corners_of(Value boxes, BoxFormat format, Value numbers) {
  const Shape shape{numbers.extent(0), numbers.extent(1), 4, numbers.extent(2)};
  const Indices at = axes(shape);
  const auto pair = [&](int first) {
    return widen(gather(boxes, {unsqueeze(numbers, {2})}, shape,
                        {at[0], loaded(0, boxes.extent(1)), first + at[2] % 2}));
  };
  const Value is_low = less(iota(boxes.graph(), DType::i32, shape, at[2]), 2);
  const Value first = pair(0);
  const Value second = pair(2);
  if (format == BoxFormat::ordered_corners) return select(is_low, first, second);
  if (format == BoxFormat::any_corners)
    return select(is_low, minimum(first, second), maximum(first, second));
  return first + select(is_low, -second, second) * 0.5;
}

/// Whether box i of `rows` and box j of `columns` overlap too much: [batch, classes, i, j].
Value overlap(Value rows, Value columns, Value threshold) {
  const auto row = [&](int k) { return unsqueeze(pick(rows, 2, k), {3}); };
  const auto column = [&](int k) { return unsqueeze(pick(columns, 2, k), {2}); };
  const auto area = [](const auto& box) { return (box(2) - box(0)) * (box(3) - box(1)); };
  const auto shared_side = [&](int k) {
    const Value low = greater(row(k), column(k));
    return greater(lesser(row(k + 2), column(k + 2)), low) - low;
  };
  const Value shared = shared_side(0) * shared_side(1);
  return less(threshold, shared / (area(row) + area(column) - shared));
}

/// What the loop has found so far, and what it needs to compare boxes.
struct Kept {
  Value numbers;  // [batch, classes, capacity]
  Value counts;   // [batch, classes]
  Value boxes;
  BoxFormat format;
  Value threshold;

  /// Which of `corners` overlap one of `count` kept boxes from `start` on.
  Value overlaps(Value corners, const Index& start, int64_t count) const {
    const Value some = window(numbers, start, count);
    return any(overlap(corners_of(boxes, format, some), corners, threshold) &
                   unsqueeze(less_equal(0, some), {3}),
               {2});
  }

  /// The same for all of them.
  Value overlaps(Value corners, int depth) const {
    const int64_t capacity = numbers.extent(2).high();
    if (capacity <= kept_at_once) return overlaps(corners, 0, capacity);
    Graph& graph = corners.graph();
    const Value most = reduce(Op::max, counts, {0, 1}, false);
    LoopBuilder loop(graph, ceil_div(capacity, kept_at_once), depth, true);
    const Value running = loop.carry(less(0, most));
    const Value found =
        loop.carry(full(graph, DType::boolean, 0, {counts.extent(0), counts.extent(1), block}));
    const Kept inner{
        loop.capture(numbers), {}, loop.capture(boxes), format, loop.capture(threshold)};
    const Index start = loop.trip() * kept_at_once;
    loop.update(found, found | inner.overlaps(loop.capture(corners), start, kept_at_once));
    loop.update(running,
                less(iota(loop.body(), DType::i32, {}, start + kept_at_once), loop.capture(most)));
    loop.finish();
    return loop.result(found);
  }
};

/// Which of a block's boxes stay, if each in turn that is still `alive` drops the later ones that
/// it overlaps.
Value settle(Value alive, Value overlaps) {
  const Value place = arange(alive.graph(), DType::u32, block);
  const Value bit = 1 << place;
  const Value spared = ~any(select(overlaps & less(unsqueeze(place, {1}), place), bit, 0), {3});
  Value mask = any(select(alive, bit, 0), {2});
  for (int64_t i = 0; i + 1 < block; ++i) {
    const Value is_gone = equal(mask & static_cast<double>(int64_t{1} << i), 0);
    mask = select(is_gone, mask, mask & pick(spared, 2, i));
  }
  return ~equal(unsqueeze(mask, {2}) & bit, 0);
}

}  // namespace

Value count_candidates(Value candidates) {
  return sum(convert(candidates, DType::i32), {2}, false);
}

Value suppress(const Suppression& problem, int depth) {
  const auto& [boxes, format, scores, candidates, iou_threshold, capacity, limit, most_candidates] =
      problem;
  Graph& graph = scores.graph();
  const Shape classes{scores.extent(0), scores.extent(1)};
  const Value none = full(graph, DType::i32, -1, {classes[0], classes[1], capacity});
  if (scores.is_empty() || none.is_empty()) return convert(none, DType::i64);

  constexpr double last = -std::numeric_limits<double>::infinity();
  const Value ranked =
      select(candidates, maximum(widen(scores), std::numeric_limits<float>::lowest()), last);
  const Value order = top_k(ranked, 2, most_candidates.value_or(scores.extent(2)), true).positions;
  const Value totals = count_candidates(candidates);
  Value most = iota(graph, DType::i64, {}, capacity);
  if (limit) most = clip(limit, 0, most);
  most = convert(most, DType::i32);

  LoopBuilder loop(graph, ceil_div(order.extent(2), block), depth, true);
  Graph& body = loop.body();
  const Value running = loop.carry(any(less(0, totals), {0, 1}));
  const Kept kept{loop.carry(none), loop.carry(full(graph, DType::i32, 0, classes)),
                  loop.capture(boxes), format, loop.capture(iou_threshold)};
  const Index start = loop.trip() * block;
  const Value left = loop.capture(totals) - iota(body, DType::i32, {}, start);
  const Value numbers = convert(window(loop.capture(order), start, block), DType::i32);
  const Value corners = corners_of(kept.boxes, format, numbers);
  const Value alive = less(arange(body, DType::i32, block), unsqueeze(left, {2})) &
                      ~kept.overlaps(corners, depth + 1);
  const Value stays = settle(alive, overlap(corners, corners, kept.threshold));

  const Value counts =
      unsqueeze(kept.counts, {2}) + cumulate(Op::add, convert(stays, DType::i32), 2, false, false);
  // Places count from 1, and the updates for place 0 are dropped.
  const Value places = select(stays & less_equal(counts, loop.capture(most)), counts, 0);
  Access access{axes(numbers.shape()), {loaded(0, capacity + 1) - 1}};
  access.coordinates[2] = access.guards[0];
  loop.update(kept.numbers, scatter(kept.numbers, numbers, {places}, {access}));
  const Value count = pick(counts, 2, block - 1);
  loop.update(kept.counts, count);
  loop.update(running, any(less(block, left) & less(count, loop.capture(most)), {0, 1}));
  loop.finish();
  return convert(loop.result(kept.numbers), DType::i64);
}

}  // namespace ingot::ops
