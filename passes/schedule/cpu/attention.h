// Attention as one kernel, in the manner of FlashAttention. A task takes some queries past their
// keys a block at a time, with an online softmax, so its memory does not depend on their number.
// Keys outside the queries' key ranges are not read. With few queries the keys are split among
// tasks too, as in Flash-Decoding. The parts depend on the lengths alone and are joined in order,
// so results do not depend on the number of threads.
#pragma once

#include <vector>

#include "passes/graph/contraction.h"
#include "passes/schedule/cpu/tile.h"
#include "passes/schedule/writer/generator.h"

namespace ingot::cpu {

bool accepts_attention(const CpuTraits& cpu, const Graph& graph, const Node& node);
Candidates attention_candidates(const Problem& problem);

struct Attention {
  Contraction mixing;  // the product with the values
  std::vector<int> batch;
  /// The axes of the queries that share keys and values. They count as one, and only the first may
  /// have a run-time extent.
  std::vector<int> queries;
  /// Grouped heads: along the last batch axis, runs of this many share keys and values too. The
  /// batch then counts the runs, and the place within one varies fastest among the queries.
  int64_t heads_per_group = 1;
  int64_t queries_per_task = 0;
  int64_t keys_per_block = 0;

  /// Up to this many queries are decoded, `decoded_rows` at a time. More take `tile`. A run-time
  /// number of them may need both forms.
  int64_t most_decoded = 0;
  int decoded_rows = 1;
  /// Decoding splits the keys into up to this many parts, of at least a block each.
  int64_t key_parts = 1;
  TileShape tile;         // keys or value features × vectors of queries
  bool uses_amx = false;  // in place of `tile`

  int key_axis() const { return feature_axis() - 1; }
  int feature_axis() const { return static_cast<int>(mixing.domain.size()) - 1; }
  Shape batch_extents() const;
  Index query_count() const;
  const Index& key_count() const { return mixing.domain[key_axis()]; }
  int64_t features() const { return mixing.domain.back().high(); }
  int64_t value_features() const { return mixing.size(mixing.n); }
};

}  // namespace ingot::cpu
