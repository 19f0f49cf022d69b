#include "aot/import/ops/ragged.h"

#include <algorithm>

#include "aot/import/ops/conform.h"
#include "aot/import/ops/indexing.h"
#include "aot/import/ops/movement.h"

namespace ingot::ops {
namespace {

Value extent_within(Value x, int64_t axis, const Index& capacity) {
  const Index extent = x.extent(axis);
  return require_not_negative(
      iota(x.graph(), DType::i32, {}, clamp(extent, 0, capacity)), capacity - extent,
      fmt::format("a value that the loop carries grows past its limit, {}", capacity.high()));
}

Value corner_of(Value storage, const Dims& along, const Values& extents, Sizes& sizes) {
  Shape shape = storage.shape();
  for (size_t i = 0; i < along.size(); ++i)
    shape[along[i]] = sizes.define(extents[i], 0, shape[along[i]].high());
  return view(storage, shape, axes(shape));
}

}  // namespace

Ragged::Ragged(LoopBuilder& loop, Sizes& inner, Value initial, const Shape& capacity, Dims axes)
    : loop_(&loop), axes_(std::move(axes)), storage_(loop.carry(with_extents(initial, capacity))) {
  for (const int64_t i : axes_)
    extents_.push_back(loop.carry(extent_within(initial, i, capacity[i])));
  current_ = corner_of(storage_, axes_, extents_, inner);
}

void Ragged::update(Value next) {
  if (axes_.empty() || next.dtype() != storage_.dtype() || next.rank() != storage_.rank())
    return loop_->update(storage_, next);
  Shape shape = storage_.shape();
  for (size_t i = 0; i < axes_.size(); ++i) {
    loop_->update(extents_[i], extent_within(next, axes_[i], shape[axes_[i]]));
    shape[axes_[i]] = next.extent(axes_[i]);
  }
  Indices origin(shape.size());
  const Node node = next.graph()[next.id()];
  if (const auto* joined = node.as<node::Concat>(); joined && node.operands[0] == current_.id()) {
    Values rest;
    for (const NodeId part : std::span(node.operands).subspan(1))
      rest.emplace_back(next.graph(), part);
    next = concat(rest, joined->axis);
    origin[joined->axis] = current_.extent(joined->axis);
    shape[joined->axis] = next.extent(joined->axis);
  }
  Indices place = axes(shape);
  for (size_t i = 0; i < place.size(); ++i) place[i] = place[i] + origin[i];
  const Access access = Access::padded(place, storage_.shape(), Scalar{next.dtype()});
  loop_->update(storage_, scatter(storage_, conform(next, shape), {}, {access}));
}

Value Ragged::result(Sizes& outer) const {
  Values extents;
  for (const Value extent : extents_) extents.push_back(loop_->result(extent));
  return corner_of(loop_->result(storage_), axes_, extents, outer);
}

Value Ragged::result(const Shape& shape) const {
  return view(loop_->result(storage_), shape, axes(shape));
}

}  // namespace ingot::ops
