#include "passes/schedule/gpu/weight_layout.h"

namespace ingot::gpu {
namespace {

constexpr int64_t block_bytes = Panels::block_columns * swizzled_bytes;

}  // namespace

bool Panels::suit(const GpuTraits& gpu) const {
  const int64_t padded = round_up(columns, block_columns) * round_up(depth, block_depth());
  return gpu.warpgroups && element_bytes <= 2 && depth % chunk_elements() == 0 &&
         2 * padded <= 3 * columns * depth;
}

int64_t Panels::blocks() const {
  constexpr int64_t deepest_step = 4;  // in blocks
  const bool needs_zeros = blocks_along_k() > 1 && blocks_along_k() % deepest_step != 0;
  return (batches * blocks_along_n() * blocks_along_k()) + (needs_zeros ? 1 : 0);
}

Index Panels::block_of(const Index& batch, const Index& column, const Index& k) const {
  return (batch * blocks_along_n() + column / block_columns) * blocks_along_k() + k / block_depth();
}

Index Panels::line_of(const Index& batch, const Index& column, const Index& k) const {
  return block_of(batch, column, k) * block_columns + interleaved(column % block_columns);
}

Indices Panels::element_at(const Index& block, const Index& line, const Index& place) const {
  const Index panel = block / blocks_along_k();
  return {panel / blocks_along_n(), panel % blocks_along_n() * block_columns + interleaved(line),
          block % blocks_along_k() * block_depth() + swizzle(line, place)};
}

/// An index has no XOR, so it is spelled bit by bit.
Index Panels::swizzle(const Index& line, const Index& k) const {
  Index chunk;
  for (const int64_t bit : {1, 2, 4})
    chunk = chunk + (k / chunk_elements() / bit + line / bit) % 2 * bit;
  return chunk * chunk_elements() + k % chunk_elements();
}

WeightLayout::WeightLayout(KernelWriter& writer, const Product& product, bool needs_panels)
    : b_(writer.b),
      matrix_{product.batch.size(), product.columns.outer.size(),
              round_up(product.k.size(), product.columns.lanes), bytes(product.columns.stored)},
      // Runs of k that are no whole chunks, as a first convolution has, seldom go to `wgmma`.
      is_in_panels_(needs_panels ||
                    (product.k.whole_lanes(matrix_.chunk_elements()) == matrix_.chunk_elements() &&
                     matrix_.suit(writer.problem.target.gpu))) {
  for (const NodeId matrix : product.matrices) {
    weights_.push_back(product.format
                           ? writer.weights(matrix, *product.format)
                           : writer.constant(packed(writer.problem.graph, product, matrix)));
  }
}

Value WeightLayout::start(const Index& matrix) const {
  if (weights_.size() == 1 || matrix.is_constant())
    return weights_.at(weights_.size() == 1 ? 0 : matrix.constant());
  return b_.compute(Op::select, {b_.holds(Indices{-matrix}), weights_[0], weights_[1]});
}

PackedConstant WeightLayout::packed(const Graph& graph, const Product& product,
                                    NodeId matrix) const {
  const Dims shape = is_in_panels_
                         ? Dims{matrix_.blocks(), Panels::block_columns, matrix_.block_depth()}
                         : Dims{matrix_.batches, matrix_.columns, matrix_.depth};
  Indices at = axes(to_shape(shape));
  if (is_in_panels_) at = matrix_.element_at(at[0], at[1], at[2]);
  Indices point(product.domain.size());
  Indices guards;
  product.batch.place(at[0], point, guards);
  product.columns.outer.place(at[1], point, guards);
  product.k.place(at[2], point, guards);
  return pack(graph, {matrix, product.columns.operand.access}, shape, point, guards,
              product.columns.stored);
}

Value WeightLayout::at(const Index& matrix, const Index& batch, const Index& column,
                       const Index& k) const {
  if (!is_in_panels_)
    return b_.advance(start(matrix),
                      ((batch * matrix_.columns + column) * depth() + k) * matrix_.element_bytes);
  return b_.advance(start(matrix),
                    matrix_.line_of(batch, column, k) * swizzled_bytes +
                        swizzled_byte(b_, interleaved(column),
                                      k % matrix_.block_depth() * matrix_.element_bytes));
}

Value WeightLayout::block_at(const Index& matrix, const Index& batch, const Index& column,
                             const Index& k) const {
  const Index last = (matrix_.blocks_along_n() - 1) * Panels::block_columns;
  return b_.advance(start(matrix), matrix_.block_of(batch, min(column, last), k) * block_bytes);
}

Value WeightLayout::block_or_zeros_at(const Index& matrix, const Index& batch, const Index& column,
                                      const Index& k) const {
  const int64_t blocks = matrix_.blocks();
  const Index excess = max(k / matrix_.block_depth() + 1 - matrix_.blocks_along_k(), 0);
  const Index number = min(matrix_.block_of(batch, column, k) + excess * blocks, blocks - 1);
  return b_.advance(start(matrix), number * block_bytes);
}

}  // namespace ingot::gpu
