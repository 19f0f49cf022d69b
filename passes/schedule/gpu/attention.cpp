#include "passes/schedule/gpu/attention.h"

#include <algorithm>

#include "passes/schedule/gpu/exchange.h"
#include "passes/schedule/gpu/warp.h"

namespace ingot::gpu {
namespace {

/// Moves an operand through registers, and puts its features side by side.
void gather(Product& product, bool features_are_k) {
  Product::Side& side = product.columns;
  side.copied = false;
  side.stored = DType::f32;
  side.k_major = features_are_k;
  side.lanes =
      features_are_k ? product.k_lanes : side.outer.whole_lanes(chunk_bytes / bytes(product.dtype));
}

/// Keys and values keep their orientation even in TF32, since they can do without `ldmatrix`.
Product::Side as_it_lies(const Problem& problem, Product product,
                         const Contraction::Operand& operand, const Dimension& outer) {
  product.mma = false;
  return product.stored_side(problem, operand, outer);
}

}  // namespace

bool scores_dominate(const Graph& graph, const Node& attention) {
  const Contraction c(graph, attention);
  const auto size = [&](const std::vector<int>& axes) { return static_cast<double>(c.size(axes)); };
  const double width = size(c.n) + static_cast<double>(c.domain.back().high());
  return size(c.m) * size(c.k) > 2 * width * (size(c.m) + size(c.k));
}

Attention::Attention(const Problem& problem, const Node& node) {
  const auto& how = *node.as<node::Attention>();
  const Contraction mixing(problem.graph, node);
  const int feature = node.rank() + 1;
  values = Product::of(problem, mixing, false);
  // A few queries would fill little of a fragment, and TF32 costs a rounding for each operand.
  if (values.dtype == DType::f32 && values.rows.outer.size() <= 4) values.mma = false;
  values.columns = as_it_lies(problem, values, mixing.columns, values.columns.outer);

  queries = values;
  queries.set_k(Dimension(mixing.domain, {feature}, 0));
  queries.columns = queries.stored_side(problem, mixing.rows, values.rows.outer);
  if (!values.mma && !queries.columns.k_major) gather(queries, true);
  keys = values;
  keys.columns = as_it_lies(
      problem, keys, {node.operands[node::Attention::keys], how.accesses[node::Attention::keys]},
      queries.k);

  has_key_ranges = how.accesses.size() > how.key_range();
  ranges_vary_by_query = has_key_ranges && std::ranges::any_of(mixing.m, [&](int axis) {
                           return how.accesses.back().uses({Variable::Kind::axis, axis});
                         });
}

Attention Attention::gathered() const {
  Attention result = *this;
  gather(result.queries, true);
  gather(result.keys, false);
  gather(result.values, false);
  return result;
}

Ring Attention::queries_ring(const Tiling& tiling) const {
  return {tiling.m(), features(), 1, bytes(values.dtype), queries.columns.k_major};
}

/// With multiply-adds a barrier follows each product, so what waits in registers needs no slot.
Ring Attention::ring(const Tiling& tiling, const Product& product, int outer) const {
  Ring result = tiling.ring(product, product.columns, outer);
  if (!product.mma && !product.columns.copied) result.slots = 1;
  return result;
}

Ring Attention::exponentials_ring(const Tiling& tiling) const {
  return {tiling.m(), tiling.depth, values.mma ? 0 : 1, bytes(DType::f32), true};
}

int64_t Attention::tile_bytes(const Tiling& tiling) const {
  return std::max(queries_ring(tiling).bytes() + keys_ring(tiling).bytes() +
                      values_ring(tiling).bytes() + exponentials_ring(tiling).bytes(),
                  tiling.sums_bytes());
}

int64_t Attention::scratch_bytes(const GpuTraits& gpu, const Tiling& tiling) const {
  if (!values.mma) return 0;
  return mma_scratch_bytes(gpu, tiling.threads(values), tiling.unit_m,
                           std::max(tiling.unit_n, tiling.depth / tiling.units_k));
}

int64_t Attention::shared_bytes(const GpuTraits& gpu, const Tiling& tiling) const {
  const int threads = tiling.threads(values);
  const auto exchange = [&](int count, int words) {
    return Exchange::needs_memory(gpu, threads, count) ? int64_t{4} * words * threads : 0;
  };
  int64_t total = 0;
  for (const int64_t part : {tile_bytes(tiling), scratch_bytes(gpu, tiling),
                             exchange(team(tiling), thread_queries(tiling)),
                             has_key_ranges ? exchange(std::min(tiling.m(), warp_threads), 2) : 0,
                             tiling.splits > 1 ? Split::shared_bytes : 0}) {
    total += round_up(part, 128);
  }
  return total;
}

}  // namespace ingot::gpu
