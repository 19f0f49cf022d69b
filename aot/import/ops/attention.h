// The parts of scaled dot-product attention, over tensors of [batch, heads, positions, features].
#pragma once

#include "aot/import/ops/value.h"

namespace ingot::ops {

/// From [batch, positions, heads × features], and back.
Value split_heads(Value x, int64_t heads);
Value merge_heads(Value x);
/// Shares each head among a run of consecutive ones.
Value repeat_heads(Value x, int64_t heads);

/// Widened. Keys may have fewer heads than queries. A scale of zero stands for 1 / sqrt(features).
Value attention_scores(Value queries, Value keys, double scale);
/// Squashes scores into (-cap, cap), unless `cap` is zero.
Value soft_cap(Value scores, double cap);
/// How far each key lies before each query, as i32 that broadcasts against `scores`. The first
/// query is at key position `offset`, which is a scalar or has one element for each in the batch.
Value key_ages(Value scores, Value offset);
/// Booleans that broadcast against `scores`: true for the first `lengths[b]` keys.
Value keys_within(Value scores, Value lengths);
/// The result has the dtype of `values`, which may have fewer heads.
Value attend(Value probabilities, Value values);

/// Rotary position embedding of the first features of each head. The tables are [batch, positions,
/// pairs]. A pair is two neighbours if `interleaved`, and otherwise one feature from each half.
Value rotate_pairs(Value x, Value cosines, Value sines, bool interleaved);

}  // namespace ingot::ops
