// Stores a tied embedding once on a GPU, at no cost to the products by it.
#pragma once

#include "ir/target.h"
#include "passes/graph/embeddings.h"

namespace ingot::gpu {

/// Has each gather from a tied embedding read the very bytes that products pack (`WeightLayout`).
/// Where they round it to f16 or bf16, the gathered rows are rounded too.
Graph gather_from_packed_weights(const Graph& graph, const TiedEmbeddings& tied,
                                 const GpuTraits& gpu);

}  // namespace ingot::gpu
