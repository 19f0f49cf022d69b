#include "passes/schedule/micro/paired_weights.h"

#include "passes/graph/domain.h"
#include "passes/graph/ranges.h"

namespace ingot::micro {

Value widen_bytes(Builder& b, Value word, bool odd) {
  return b.emit(instruction::WidenBytes{odd}, {word}, {{DType::i32}})[0];
}

Value pack_halves(Builder& b, Value low, Value high) {
  return b.compute(Op::bit_or, {b.compute(Op::bit_and, {low, b.like(low, 0xffff)}),
                                b.compute(Op::shift_left, {high, b.like(high, 16)})});
}

bool fit_scaled(const Graph& graph, const Contraction& c) {
  const Dims shape{c.size(c.batch), c.size(c.n), c.size(c.k)};
  const Indices i = axes(to_shape(shape));
  Indices point(c.domain.size());
  set_position(point, c.domain, c.batch, i[0]);
  set_position(point, c.domain, c.n, i[1]);
  set_position(point, c.domain, c.k, i[2]);
  const Dims weights = pack(graph, c.columns, shape, point, {}, DType::i8).pack().to_integers();

  const double largest = Range::of(graph[c.rows.node].dtype).magnitude();
  int64_t total = 0;
  for (int64_t at = 0; at < std::ssize(weights); ++at) {
    total = (at % shape[2] == 0 ? 0 : total) + std::abs(weights[at]);
    if (weights[at] == -128 || static_cast<double>(total) * largest >= 0x1p23) return false;
  }
  return true;
}

Tensor as_scaled_pairs(const Tensor& weights) {
  Dims bytes = weights.to_integers();
  for (size_t even = 0; even < bytes.size(); even += 2) bytes[even + 1] -= bytes[even] < 0 ? 1 : 0;
  return Tensor::of_integers(DType::i8, weights.shape, bytes);
}

}  // namespace ingot::micro
