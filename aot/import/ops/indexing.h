// Reads and writes at positions that tensors give. A negative index counts from the end, and one
// that is out of range is clamped, so no value reaches outside a tensor. Where the model's
// format makes that an error, pass the indices through checks.h first.
#pragma once

#include <optional>

#include "aot/import/ops/checks.h"

namespace ingot::ops {

/// A Gather node. `indices` are broadcast to `shape`, and taken as they are.
Value gather(Value data, const Values& indices, const Shape& shape, Indices coordinates);
Value gather(Value data, const Values& indices, const Shape& shape, Access access);
/// A Scatter node. `indices` are broadcast to the shape of `updates`, and taken as they are.
Value scatter(Value data, Value updates, const Values& indices, node::Scatter how);
/// Adds `extent` to the negative ones.
Value wrap_negative(Value indices, const Index& extent);

/// Replaces `axis` by the axes of `indices`, less the first `batch_axes`, which both share.
Value take(Value data, Value indices, int64_t axis, int batch_axes = 0);
/// The same, with `batch_axes` zero, for indices that are known not to be negative.
Value take_unwrapped(Value data, Value indices, int64_t axis);
/// The rows of a table, as an embedding is looked up. It checks that no index is negative or past
/// the end.
Value look_up(Value table, Value indices);
/// The result has the shape of `indices`, which replace the coordinate along `axis`.
Value take_along(Value data, Value indices, int64_t axis);
/// The last axis of `indices` holds coordinates into the axes that follow `batch_axes`. This and
/// `put_nd` check each coordinate themselves.
Value take_nd(Value data, Value indices, Negative negative, int batch_axes = 0);

Value put_along(Value data, Value indices, Value updates, int64_t axis, std::optional<Op> combine);
Value put_nd(Value data, Value indices, Negative negative, Value updates,
             std::optional<Op> combine);
/// Replaces consecutive positions of an axis by `part`. They start at `starts[b]` for element b of
/// axis 0, or as near to that as `part` fits. The positions after them may be set to zero too.
Value put_run(Value data, int64_t axis, Value starts, Value part, bool clears_rest = false);
/// Replaces position `at` of an axis by `part`, which lacks that axis.
Value put_at(Value data, int64_t axis, const Index& at, Value part);

/// Booleans with a new `axis` of `depth`, true where the coordinate equals the index.
Value one_hot(Value indices, const Index& depth, int64_t axis);
/// Reverses the first `lengths[b]` steps of each batch element. It checks the lengths.
Value reverse_sequences(Value x, Value lengths, int64_t batch_axis, int64_t time_axis);

}  // namespace ingot::ops
