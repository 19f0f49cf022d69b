#include "passes/schedule/gpu/attention.h"

#include <algorithm>

#include "ir/error.h"
#include "passes/schedule/gpu/warp.h"

namespace ingot::gpu {

Attention::Attention(const Problem& problem) {
  const std::optional<Element>& inner = problem.group.inner;
  if (!inner) bug("attention has no scores");
  const Node& scores = problem.graph[inner->node];
  const auto& how = *scores.as<node::Contract>();
  Contraction mixing(problem.graph, *problem.contraction());
  const int feature = static_cast<int>(mixing.domain.size());
  mixing.domain.push_back(how.extents[0]);
  Indices point = inner->coordinates;
  point.push_back(axis(feature, how.extents[0]));
  Contraction::Operand query{scores.operands[0], how.left.at(point)};
  Contraction::Operand key{scores.operands[1], how.right.at(point)};
  if (query.access.uses({Variable::Kind::axis, feature - 1})) std::swap(query, key);

  // Queries share a tile only if they share their keys as well as their values.
  std::erase_if(mixing.m, [&](int a) {
    const bool has_own_keys = key.access.uses({Variable::Kind::axis, a});
    if (has_own_keys) mixing.batch.push_back(a);
    return has_own_keys;
  });
  values = Product::of(problem, mixing, false);

  queries = values;
  queries.set_k(Dimension(mixing.domain, {feature}, 0));
  queries.columns = queries.stored_side(problem, query, values.rows.outer);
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
