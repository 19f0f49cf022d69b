#include "passes/schedule/gpu/attention.h"

#include <algorithm>

#include "passes/graph/rewrite.h"
#include "passes/schedule/gpu/launch_dims.h"
#include "passes/schedule/gpu/warp.h"

namespace ingot::gpu {

bool accepts_attention(const GpuTraits& gpu, const Graph& graph, const Node& node) {
  constexpr int64_t most_features = 128;  // a thread holds its share of a query in registers
  const Contraction mixing(graph, node);
  return gpu.mma != GpuTraits::Support::none && gpu.shared_bytes >= 48 << 10 &&
         max_threads(gpu.limits) >= warp_threads &&
         (mixing.precision == Precision::f16 || mixing.precision == Precision::bf16) &&
         std::max(mixing.domain.back().high(), mixing.size(mixing.n)) <= most_features;
}

Attention::Attention(const Problem& problem) {
  const Node& node = *problem.attention();
  const Contraction mixing(problem.graph, node);
  const int feature = node.rank() + 1;
  const Contraction::Operand key{node.operands[node::Attention::keys],
                                 *accesses_of(node)[node::Attention::keys]};
  values = Product::of(problem, mixing, false);

  queries = values;
  queries.set_k(Dimension(mixing.domain, {feature}, 0));
  queries.columns = queries.stored_side(problem, mixing.rows, values.rows.outer);
  keys = values;
  keys.columns = keys.stored_side(problem, key, queries.k);
}

Ring Attention::queries_ring(const Tiling& tiling) const {
  return {tiling.m(), features(), 1, bytes(values.dtype), queries.columns.k_major};
}

Ring Attention::keys_ring(const Tiling& tiling) const {
  return tiling.ring(keys, keys.columns, features());
}

int64_t Attention::shared_bytes(const Tiling& tiling) const {
  return std::max(queries_ring(tiling).bytes() + keys_ring(tiling).bytes() +
                      tiling.columns_ring(values).bytes(),
                  tiling.sums_bytes());
}

int64_t Attention::scratch_bytes(const GpuTraits& gpu, const Tiling& tiling) const {
  return mma_scratch_bytes(gpu, tiling.threads(values), tiling.unit_m,
                           std::max(tiling.unit_n, tiling.depth / tiling.units_k));
}

}  // namespace ingot::gpu
