// Reductions along axes, and what is made of them: softmax, norms, scans and sorting. Sums of
// 16-bit floats are formed in f32; results have the operand's dtype unless they are positions.
#pragma once

#include "aot/import/ops/value.h"

namespace ingot::ops {

/// `first`, `first + 1`, ... up to the last axis of `x`.
Dims axes_from(Value x, int64_t first);

/// A Reduce node, or its identity where there is nothing to combine.
Value reduce(Value x, const Shape& shape, node::Reduce how);
/// `op` is add, multiply, min, max, bit_and or bit_or.
Value reduce(Op op, Value x, const Dims& axes, bool keep_axes);
Value sum(Value x, const Dims& axes, bool keep_axes);
Value mean(Value x, const Dims& axes, bool keep_axes);
/// Of floats, widened. It neither overflows nor underflows where only the squares would.
Value l2_norm(Value x, const Dims& axes, bool keep_axes);
Value log_sum_exp(Value x, const Dims& axes, bool keep_axes);
/// The i64 position of the least (`Op::min`) or greatest (`Op::max`) element.
Value arg_reduce(Op op, Value x, int64_t axis, bool keep_axis, bool last_of_ties = false);

Value softmax(Value x, const Dims& axes);
Value log_softmax(Value x, const Dims& axes);

/// All three are widened, and the statistics keep their axes.
struct Standardized {
  Value value;  // (x - mean) / sqrt(variance + epsilon)
  Value mean;
  Value inverse_deviation;
};
Standardized standardize(Value x, const Dims& axes, double epsilon);
/// x / sqrt(mean(x²) + epsilon), widened.
Value rms_normalize(Value x, const Dims& axes, double epsilon);
/// x × scale + bias in the dtype of `x`. Either may be absent.
Value scale_and_shift(Value x, Value scale, Value bias);

Value cumulate(Op op, Value x, int64_t axis, bool exclusive, bool reverse);

struct TopK {
  Value values;
  Value positions;  // i64; of equal values, the earlier comes first
};
TopK top_k(Value x, int64_t axis, const Index& count, bool largest);

}  // namespace ingot::ops
