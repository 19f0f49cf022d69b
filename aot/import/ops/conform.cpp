#include "aot/import/ops/conform.h"

#include <algorithm>

#include "aot/import/ops/checks.h"
#include "aot/import/ops/lengths.h"

namespace ingot::ops {
namespace {

constexpr auto misfit_failure = "the lengths of this call give shapes that do not fit each other";

Index distance(const Index& a, const Index& b) { return max(a - b, b - a); }

/// `x`, for calls in which an i32 scalar is zero.
Value unless(Value x, Value fault, const std::string& failure) {
  const Value none = full(x.graph(), DType::i32, 0);
  // A check that every call needs would refuse a range whose first or last length breaks it. Here
  // the lengths that work may lie anywhere in the range, so the check is in a branch.
  return select(equal(fault, none), x, convert(checked(fault, none, none, failure), x.dtype()));
}

/// `x` in a shape of its rank. Each of the first `stretching` axes is also accepted in a call where
/// its extent is 1.
Value restated(Value x, const Shape& shape, int stretching) {
  const Shape own = x.shape();
  if (own == shape) return x;
  Access access{axes(shape), {}, Scalar{x.dtype(), 0}};
  Index misfit = 0;
  for (int i = 0; i < x.rank(); ++i) {
    if (always_equal(own[i], shape[i])) continue;
    const Index last = own[i] - 1;
    Index& at = access.coordinates[i];
    Index error = distance(own[i], shape[i]);
    if (i < stretching && may_be_equal(own[i], 1)) {
      error = min(error, distance(own[i], 1));
      at = min(at, max(last, 0));
      add_guard(access.guards, last);
    } else if (!never_negative(own[i] - shape[i])) {
      add_guard(access.guards, last - at);
    }
    misfit = max(misfit, error);
  }
  return require_not_negative(view(x, shape, std::move(access)), -misfit, misfit_failure);
}

/// What two extents broadcast to, in the calls where they do.
Index common_extent(const Index& a, const Index& b) {
  if (b.is_constant()) return b;
  if (always_equal(a, b) || !may_be_equal(a, 1)) return a;
  if (!may_be_equal(b, 1)) return b;
  if (a.low() <= 0 || b.low() <= 0) return choose(min(distance(a, 1), 1), a, b);
  return never_negative(a - b) ? a : never_negative(b - a) ? b : max(a, b);
}

}  // namespace

Value require_not_negative(Value x, const Index& margin, const std::string& failure) {
  if (never_negative(margin)) return x;
  if (never_negative(-margin - 1)) throw Error(failure);
  return unless(x, iota(x.graph(), DType::i32, {}, clamp(-margin, 0, 1)), failure);
}

Value require(Value x, Value condition, const std::string& failure) {
  return unless(x, convert(~condition, DType::i32), failure);
}

bool may_conform(const Shape& a, const Shape& b) { return std::ranges::equal(a, b, may_be_equal); }

Value conform(Value x, const Shape& shape) {
  if (x.shape() != shape && !may_conform(x.shape(), shape))
    fail("shape {} must be {}", to_string(x.shape()), to_string(shape));
  return restated(x, shape, 0);
}

Value conform(Value x, int64_t axis, const Index& extent) {
  Shape shape = x.shape();
  shape[x.axis(axis)] = extent;
  return conform(x, shape);
}

Shape common_shape(const Shape& a, const Shape& b) {
  Shape left = a;
  Shape right = b;
  for (auto l = left.rbegin(), r = right.rbegin(); l != left.rend() && r != right.rend();
       ++l, ++r) {
    if (*l == *r || *l == 1 || *r == 1 || !may_be_equal(*l, *r)) continue;
    *l = *r = common_extent(*l, *r);
  }
  return broadcast_shapes(left, right);
}

Value conform_for_broadcast(Value x, const Shape& shape, int ignored) {
  const int rank = x.rank() - ignored;
  Shape fitting = x.shape();
  for (int i = 1; i <= std::min<int64_t>(rank, std::ssize(shape)); ++i) {
    if (fitting[rank - i] != 1) fitting[rank - i] = shape[shape.size() - i];
  }
  if (rank > std::ssize(shape) || !may_conform(x.shape(), fitting))
    fail("shape {} does not broadcast to {}", to_string(x.shape()), to_string(shape));
  return restated(x, fitting, rank);
}

Value broadcast_both_ways(Value x, const Shape& shape) {
  const Shape whole = common_shape(x.shape(), shape);
  for (size_t i = 0; i < shape.size(); ++i) {
    const Index& extent = whole[whole.size() - shape.size() + i];
    if (always_equal(shape[i], extent)) continue;
    x = require_not_negative(x, -min(distance(shape[i], extent), distance(shape[i], 1)),
                             misfit_failure);
  }
  return broadcast(x, whole);
}

}  // namespace ingot::ops
