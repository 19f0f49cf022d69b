#include "passes/schedule/gpu/softmax.h"

#include <limits>

#include "passes/schedule/math/lanes.h"

namespace ingot::gpu {
namespace {

using math::Lanes;

Lanes lanes_of(KernelWriter& writer, Value value) {
  return {&writer.b, &writer.problem.target, value};
}

}  // namespace

Value power_below(KernelWriter& writer, Value x, Value top) {
  const Lanes finite = math::at_least(lanes_of(writer, top), std::numeric_limits<float>::lowest());
  return writer.apply(Op::exp, {(lanes_of(writer, x) - finite).value});
}

Values join_softmax(KernelWriter& writer, const std::vector<Values>& parts) {
  Value top = parts[0][1];
  for (const Values& part : std::span(parts).subspan(1))
    top = writer.apply(Op::max, {top, part[1]});
  Value sums;
  Value total;
  for (const Values& part : parts) {
    const Value scale = power_below(writer, part[1], top);
    const auto add = [&](Value so_far, Value more) {
      return so_far ? writer.apply(Op::fma, {more, scale, so_far})
                    : writer.apply(Op::multiply, {more, scale});
    };
    sums = add(sums, part[0]);
    total = add(total, part[2]);
  }
  return {sums, top, total};
}

Value normalise(KernelWriter& writer, const Values& whole, node::Contract::Left kind) {
  const Lanes total = lanes_of(writer, whole[2]);
  const Lanes result = lanes_of(writer, whole[0]) * (1 / total);
  // The total is zero if all logits are minus infinity, and NaN if one is infinity or NaN.
  return (kind == node::Contract::Left::safe_softmax ? select(total > 0, result, 0) : result).value;
}

}  // namespace ingot::gpu
