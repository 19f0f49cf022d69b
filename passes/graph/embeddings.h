// A tied embedding is a matrix of floats that a model both gathers from and multiplies by, perhaps
// in different entry points or files. It is stored once if all its readers take one layout.
#pragma once

#include <map>

#include "passes/graph/weights.h"

namespace ingot {

class TiedEmbeddings {
 public:
  explicit TiedEmbeddings(const std::vector<Entry>& entries);

  /// That of a product by it, if this matrix of [depth, columns] is one.
  std::optional<Precision> precision_of(const Tensor& matrix) const;

 private:
  std::map<Dims, Precision> precisions_;  // by fingerprint
};

/// Adds a weight matrix of `size` that holds floats of `dtype`: `values`, read through `access`.
NodeId add_float_weights(Graph& graph, const Tensor& values, const Dims& size, Access access,
                         DType dtype);

/// Makes each tied embedding a weight matrix for all its readers.
Graph tie_embeddings(const Graph& graph, const TiedEmbeddings& tied);

}  // namespace ingot
