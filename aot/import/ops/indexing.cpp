#include "aot/import/ops/indexing.h"

#include "aot/import/ops/conform.h"
#include "aot/import/ops/lengths.h"
#include "aot/import/ops/movement.h"

namespace ingot::ops {
namespace {

NodeIds broadcast_all(const Values& indices, const Shape& shape) {
  NodeIds ids;
  for (const Value index : indices) ids.push_back(broadcast(index, shape).id());
  return ids;
}

/// `indices`, with the extents of the first `batch_axes` of `data` if they may be the same.
Value conform_batch(Value indices, Value data, int batch_axes) {
  for (int i = 0; i < std::min({batch_axes, indices.rank(), data.rank()}); ++i) {
    if (may_be_equal(indices.extent(i), data.extent(i)))
      indices = conform(indices, i, data.extent(i));
  }
  return indices;
}

Value take_from(Value data, Value indices, int along, int batch_axes) {
  indices = conform_batch(indices, data, batch_axes);
  const Shape from = data.shape();
  const Shape chosen = indices.shape();
  if (batch_axes < 0 || batch_axes > along || batch_axes > indices.rank() ||
      !std::equal(chosen.begin(), chosen.begin() + batch_axes, from.begin())) {
    fail("shapes {} and {} do not share {} batch axes", to_string(from), to_string(chosen),
         batch_axes);
  }
  Shape shape(from.begin(), from.begin() + along);
  shape.insert(shape.end(), chosen.begin() + batch_axes, chosen.end());
  const auto chosen_end = std::ssize(shape);
  shape.insert(shape.end(), from.begin() + along + 1, from.end());

  const Indices at = axes(shape);
  Indices in_indices(at.begin(), at.begin() + batch_axes);
  in_indices.insert(in_indices.end(), at.begin() + along, at.begin() + chosen_end);
  Indices in_data(at.begin(), at.begin() + along);
  in_data.push_back(loaded(0, from[along]));
  in_data.insert(in_data.end(), at.begin() + chosen_end, at.end());
  return gather(data, {view(indices, shape, in_indices)}, shape, in_data);
}

/// Replaces the coordinate along `axis` by a loaded one. Along the others, a call fails if
/// `indices` are longer than `data`, for which they are replaced by a value that checks this.
Access access_along(Value data, Value& indices, int64_t axis) {
  require_rank(indices, data.rank(), "the indices");
  Access access{axes(indices.shape()), {}, Scalar{data.dtype()}};
  for (int i = 0; i < data.rank(); ++i) {
    const Index spare = data.extent(i) - indices.extent(i);
    if (i == data.axis(axis) || never_negative(spare)) continue;
    indices = require_not_negative(indices, spare,
                                   fmt::format("the indices reach outside axis {} of the data", i));
    add_guard(access.guards, data.extent(i) - 1 - access.coordinates[i]);
  }
  access.coordinates[data.axis(axis)] = loaded(0, data.extent(axis));
  return access;
}

/// The elements that tuples of coordinates name.
struct Slices {
  Slices(Value data, Value tuples, Negative negative, int batch_axes) : shape(tuples.shape()) {
    const Shape from = data.shape();
    const int64_t depth = tuples.size(-1);
    shape.pop_back();
    if (batch_axes < 0 || batch_axes >= tuples.rank() || batch_axes + depth > data.rank() ||
        !std::equal(from.begin(), from.begin() + batch_axes, shape.begin())) {
      fail("indices {} do not fit shape {}", to_string(tuples.shape()), to_string(from));
    }
    shape.insert(shape.end(), from.begin() + batch_axes + depth, from.end());
    const Indices at = axes(shape);
    coordinates.assign(at.begin(), at.begin() + batch_axes);
    for (int k = 0; k < depth; ++k) {
      const Index& extent = from[batch_axes + k];
      coordinates.push_back(loaded(k, extent));
      const Value column = checked_indices(pick(tuples, -1, k), data, batch_axes + k, negative);
      indices.push_back(align(wrap_negative(column, extent), 0, static_cast<int>(shape.size())));
    }
    coordinates.insert(coordinates.end(), at.begin() + (tuples.rank() - 1), at.end());
  }

  Shape shape;
  Indices coordinates;
  Values indices;
};

}  // namespace

Value gather(Value data, const Values& indices, const Shape& shape, Indices coordinates) {
  return gather(data, indices, shape, Access{std::move(coordinates)});
}

Value gather(Value data, const Values& indices, const Shape& shape, Access access) {
  if (indices.empty() || data.is_empty() || element_count(shape) == 0) {
    return view(data, shape, std::move(access));
  }
  Graph& graph = data.graph();
  return {graph, graph.gather(data.id(), broadcast_all(indices, shape), shape, std::move(access))};
}

Value scatter(Value data, Value updates, const Values& indices, node::Scatter how) {
  if (updates.is_empty() || data.is_empty()) return data;
  Graph& graph = data.graph();
  return {graph, graph.scatter(data.id(), updates.id(), broadcast_all(indices, updates.shape()),
                               std::move(how))};
}

Value wrap_negative(Value indices, const Index& extent) {
  indices = wide_integers(indices);
  const Value count = iota(indices.graph(), indices.dtype(), {}, extent);
  if (is_signed(indices.dtype())) indices = select(less(indices, 0), indices + count, indices);
  // A node clamps to the bound of a variable length, beyond which elements are stale.
  return extent.is_constant() ? indices : minimum(indices, count - 1);
}

Value take(Value data, Value indices, int64_t axis, int batch_axes) {
  return take_from(data, wrap_negative(indices, data.extent(axis)), data.axis(axis), batch_axes);
}

Value take_unwrapped(Value data, Value indices, int64_t axis) {
  return take_from(data, indices, data.axis(axis), 0);
}

Value look_up(Value table, Value indices) {
  indices = checked_indices(indices, table, 0, Negative::is_outside);
  return table.extent(0).is_constant() ? take_unwrapped(table, indices, 0)
                                       : take(table, indices, 0);
}

Value take_along(Value data, Value indices, int64_t axis) {
  const Access access = access_along(data, indices, axis);
  return gather(data, {wrap_negative(indices, data.extent(axis))}, indices.shape(), access);
}

Value take_nd(Value data, Value indices, Negative negative, int batch_axes) {
  const Slices slices(data, conform_batch(indices, data, batch_axes), negative, batch_axes);
  return gather(data, slices.indices, slices.shape, slices.coordinates);
}

Value put_along(Value data, Value indices, Value updates, int64_t axis, std::optional<Op> combine) {
  if (!may_conform(updates.shape(), indices.shape())) {
    fail("updates {} do not fit indices {}", to_string(updates.shape()),
         to_string(indices.shape()));
  }
  const Access access = access_along(data, indices, axis);
  return scatter(data, conform(updates, indices.shape()),
                 {wrap_negative(indices, data.extent(axis))}, {access, combine});
}

Value put_nd(Value data, Value indices, Negative negative, Value updates,
             std::optional<Op> combine) {
  const Slices slices(data, indices, negative, 0);
  if (!may_conform(updates.shape(), slices.shape)) {
    fail("the updates must have shape {}, not {}", to_string(slices.shape),
         to_string(updates.shape()));
  }
  return scatter(data, conform(updates, slices.shape), slices.indices,
                 {{slices.coordinates}, combine});
}

Value put_run(Value data, int64_t axis, Value starts, Value part, bool clears_rest) {
  const int along = data.axis(axis);
  Shape fitting = data.shape();
  fitting[along] = part.extent(along);
  if (part.shape() != fitting)
    fail("updates {} do not fit shape {}", to_string(part.shape()), to_string(data.shape()));
  const Index room = data.extent(along) - part.extent(along);
  const Index last_start = max(room, 0);
  if (clears_rest) {
    Shape after(fitting.size());
    after[along] = last_start;
    part = pad(part, Shape(fitting.size()), after);
    fitting = part.shape();
  }
  Access access{axes(fitting)};
  Index& position = access.coordinates[along];
  position = position + min(loaded(0, last_start + 1), last_start);
  if (room.low() < 0 || clears_rest) add_guard(access.guards, data.extent(along) - 1 - position);
  if (part.is_empty() || data.is_empty()) return data;
  // The run is inside as a whole. `scatter` would clamp each position, and so hide that they
  // differ.
  const NodeIds operands{data.id(), part.id(),
                         broadcast(align(starts, 0, data.rank()), fitting).id()};
  return {data.graph(),
          data.graph().add({node::Scatter{access}, operands, data.dtype(), data.shape()})};
}

Value put_at(Value data, int64_t axis, const Index& at, Value part) {
  Indices coordinates = axes(part.shape());
  coordinates.insert(coordinates.begin() + data.axis(axis), at);
  return scatter(data, part, {}, {{coordinates}});
}

Value one_hot(Value indices, const Index& depth, int64_t axis) {
  if (depth.low() < 0) fail("the depth must not be negative");
  const Value raised = unsqueeze(convert(indices, DType::i64), {axis});
  return equal(raised,
               align(arange(indices.graph(), DType::i64, depth), raised.axis(axis), raised.rank()));
}

Value reverse_sequences(Value x, Value lengths, int64_t batch_axis, int64_t time_axis) {
  require_rank(lengths, 1, "the lengths");
  lengths = checked_lengths(lengths, x.extent(time_axis));
  const Value step =
      align(arange(x.graph(), DType::i32, x.extent(time_axis)), x.axis(time_axis), x.rank());
  const Value length = align(convert(lengths, DType::i32), x.axis(batch_axis), x.rank());
  const Value source = select(less(step, length), length - 1 - step, step);
  return take_along(x, broadcast(source, x.shape()), time_axis);
}

}  // namespace ingot::ops
