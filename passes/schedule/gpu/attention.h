// FlashAttention: a tiled product of the softmax and the values, whose left operand never
// leaves the registers.
#pragma once

#include "passes/schedule/gpu/product.h"

namespace ingot::gpu {

/// The domain is that of the outer contraction, whose k is the keys, and then the features that a
/// query and a key share. Each operand is the columns of a product of its own over that domain.
struct Attention {
  explicit Attention(const Problem& problem);

  Product queries;  // k is the features
  Product keys;     // k is the keys, and the columns are the features
  Product values;   // the outer contraction itself

  /// A `Tiling` is one of `values`. Each warp has 16 queries and all the columns, and those along k
  /// take a run of each step's keys.
  Ring queries_ring(const Tiling& tiling) const;
  Ring keys_ring(const Tiling& tiling) const;
  int features() const { return static_cast<int>(round_up(queries.k.size(), 16)); }
  int64_t shared_bytes(const Tiling& tiling) const;
  /// What `mma` needs besides, where it is expanded.
  int64_t scratch_bytes(const GpuTraits& gpu, const Tiling& tiling) const;
};

bool accepts_attention(const GpuTraits& gpu, const Graph& graph, const Node& attention);
void write_attention(KernelWriter& writer, const Attention& attention, const Tiling& tiling);
Candidates attention_candidates(const Problem& problem);

}  // namespace ingot::gpu
