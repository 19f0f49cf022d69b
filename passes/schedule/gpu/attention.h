// FlashAttention: a tiled product of the softmax and the values, whose left operand never
// leaves the block.
#pragma once

#include "passes/schedule/gpu/product.h"

namespace ingot::gpu {

/// The domain is that of the outer contraction, whose k is the keys, and then the features that a
/// query and a key share. Each operand is the columns of a product of its own over that domain.
///
/// A `Tiling` is one of `values`. A team is the threads that share some queries: four of a warp
/// with `mma`, and otherwise the units along n. The units along k each take a run of a step's keys.
struct Attention {
  Attention(const Problem& problem, const Node& node);
  /// The same with every operand gathered through registers, which suits any layout.
  Attention gathered() const;

  Product queries;  // k is the features
  Product keys;     // k is the keys, and the columns are the features
  Product values;   // the outer contraction itself
  bool has_key_ranges = false;
  bool ranges_vary_by_query = false;

  int features() const { return static_cast<int>(round_up(queries.k.size(), values.mma ? 16 : 8)); }
  int team(const Tiling& tiling) const { return values.mma ? 4 : tiling.units_n; }
  int thread_queries(const Tiling& tiling) const { return values.mma ? 2 : tiling.unit_m; }
  /// Of each step.
  int thread_keys(const Tiling& tiling) const {
    return tiling.depth / tiling.units_k / team(tiling);
  }

  Ring queries_ring(const Tiling& tiling) const;
  Ring keys_ring(const Tiling& tiling) const { return ring(tiling, keys, features()); }
  Ring values_ring(const Tiling& tiling) const { return ring(tiling, values, tiling.n()); }
  /// Where multiply-adds pass a step's exponentials around the team.
  Ring exponentials_ring(const Tiling& tiling) const;
  /// For all those, or for the finished sums that take their place.
  int64_t tile_bytes(const Tiling& tiling) const;
  /// What `mma` needs besides, where it is expanded.
  int64_t scratch_bytes(const GpuTraits& gpu, const Tiling& tiling) const;
  /// All that the kernel allocates.
  int64_t shared_bytes(const GpuTraits& gpu, const Tiling& tiling) const;

 private:
  Ring ring(const Tiling& tiling, const Product& product, int outer) const;
};

/// Whether a tensor of all scores would be far larger than the operands and the result together.
/// Only then does memory call for one kernel.
bool scores_dominate(const Graph& graph, const Node& attention);

/// If so, `attention_candidates` has some, wherever the operands come to lie.
bool accepts_attention(const GpuTraits& gpu, const Graph& graph, const Node& attention);
Candidates attention_candidates(const Problem& problem);
void write_attention(KernelWriter& writer, const Attention& attention, const Tiling& tiling);

}  // namespace ingot::gpu
