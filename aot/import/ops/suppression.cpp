#include "aot/import/ops/suppression.h"

#include <limits>

#include "aot/import/ops/indexing.h"
#include "aot/import/ops/loop.h"
#include "aot/import/ops/movement.h"
#include "aot/import/ops/reduction.h"

namespace ingot::ops {
namespace {

Value area(const Boxes& boxes) {
  const Value sides = boxes.high - boxes.low;
  return pick(sides, -1, 0) * pick(sides, -1, 1);
}

/// Of every box with the one that each class has `chosen`, which is [batch, classes, 1].
Value intersection_over_union(const Boxes& boxes, Value chosen) {
  const Boxes all{unsqueeze(boxes.low, {1}), unsqueeze(boxes.high, {1})};
  const Boxes best{take(boxes.low, chosen, 1, 1), take(boxes.high, chosen, 1, 1)};
  const Value low = maximum(all.low, best.low);
  const Value shared = area({low, maximum(minimum(all.high, best.high), low)});
  return shared / (area(all) + area(best) - shared);
}

}  // namespace

/// Each trip takes the best remaining box of every class, and drops those that overlap it.
Value suppress(const Suppression& problem, int depth) {
  const auto& [boxes, scores, candidates, iou_threshold, capacity, limit] = problem;
  LoopBuilder loop(scores.graph(), capacity, depth, static_cast<bool>(limit));
  const Value running = limit ? loop.carry(less(0, limit)) : Value();
  const Value remaining = loop.carry(candidates);
  const Value ranked =
      select(remaining, maximum(loop.capture(scores), std::numeric_limits<float>::lowest()),
             -std::numeric_limits<double>::infinity());
  const Value best = arg_reduce(Op::max, ranked, 2, true);
  const Value overlap =
      intersection_over_union({loop.capture(boxes.low), loop.capture(boxes.high)}, best);
  const Value left = remaining & ~less(loop.capture(iou_threshold), overlap) &
                     ~equal(best, arange(loop.body(), DType::i64, scores.extent(2)));
  // Box numbers are kept plus one, so that a trip which never ran reads as none.
  const Value chosen = loop.collect(
      select(reduce(Op::bit_or, remaining, {2}, false), squeeze(best, {2}) + 1, 0), loop.trip());
  loop.update(remaining, left);
  if (limit) {
    const Value trips_made = iota(loop.body(), DType::i64, {}, loop.trip() + 1);
    loop.update(running,
                reduce(Op::bit_or, left, {0, 1, 2}, false) & less(trips_made, loop.capture(limit)));
  }
  loop.finish();
  return move_axis(loop.result(chosen), 0, 2) - 1;
}

}  // namespace ingot::ops
