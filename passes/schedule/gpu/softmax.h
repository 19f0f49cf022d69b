// A softmax that is taken piece by piece. For some of its keys, a row has a top, which is the
// largest logit; a total of exp(logit - top); and sums of those powers times the values.
#pragma once

#include "passes/schedule/writer/writer.h"

namespace ingot::gpu {

/// exp(x - top), for an x that is no greater. It is zero for minus infinity, whatever the top.
Value power_below(KernelWriter& writer, Value x, Value top);

/// Each part, and their union, is {sums, top, total}.
Values join_softmax(KernelWriter& writer, const std::vector<Values>& parts);

/// The result, from the part that has all keys.
Value normalise(KernelWriter& writer, const Values& whole, node::Contract::Left kind);

}  // namespace ingot::gpu
