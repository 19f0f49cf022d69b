#include "passes/graph/embeddings.h"

#include <set>

#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

/// Alike for equal matrices, whichever way they lie. After a false match each keeps its own values.
Dims fingerprint(const Tensor& matrix) {
  Dims marks = matrix.shape;
  constexpr int samples = 8;
  for (int i = 0; i < samples; ++i) {
    const Indices at{matrix.shape[0] * i / samples, matrix.shape[1] * i / samples};
    marks.push_back(static_cast<int64_t>(matrix.at(flatten(at, matrix.shape).constant()).bits));
  }
  return marks;
}

void find_readers(const Graph& graph, std::set<Dims>& gathered,
                  std::map<Dims, Precision>& multiplied) {
  for (const NodeId id : graph.ids()) {
    const Node& node = graph[id];
    if (const auto* loop = node.as<node::Loop>()) find_readers(*loop->body, gathered, multiplied);
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const std::optional<FloatMatrix> matrix = float_matrix(graph, node, i);
      if (!matrix) continue;
      if (const auto* product = node.as<node::Contract>()) {
        multiplied.emplace(fingerprint(matrix->values), product->precision);
      } else {
        gathered.insert(fingerprint(matrix->values));
      }
    }
  }
}

}  // namespace

TiedEmbeddings::TiedEmbeddings(const std::vector<Entry>& entries) {
  std::set<Dims> gathered;
  for (const Entry& entry : entries) find_readers(entry.graph, gathered, precisions_);
  std::erase_if(precisions_, [&](const auto& item) { return !gathered.contains(item.first); });
}

std::optional<Precision> TiedEmbeddings::precision_of(const Tensor& matrix) const {
  const auto found = precisions_.find(fingerprint(matrix));
  return found == precisions_.end() ? std::nullopt : std::optional(found->second);
}

NodeId add_float_weights(Graph& graph, const Tensor& values, const Dims& size, Access access,
                         DType dtype) {
  const NodeId laid_out = graph.view(graph.constant(values), to_shape(size), std::move(access));
  const auto everywhere = [&](double number) {
    return graph.splat(Scalar::of(dtype, number), {1, size[1]});
  };
  return graph.add({node::Dequantize{{size[0], 1}, bits(dtype)},
                    {graph.convert(laid_out, dtype), everywhere(1), everywhere(0)},
                    dtype,
                    to_shape(size)});
}

Graph tie_embeddings(const Graph& graph, const TiedEmbeddings& tied) {
  return rewrite(graph, [&](Graph& result, Node node, NodeId) {
    rewrite_body(node, [&](const Graph& body) { return tie_embeddings(body, tied); });
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const std::optional<FloatMatrix> matrix = float_matrix(result, node, i);
      if (!matrix || !tied.precision_of(matrix->values)) continue;
      const Tensor& values = matrix->values;
      node.operands[i] = add_float_weights(result, values, values.shape,
                                           {axes(to_shape(values.shape))}, values.dtype);
      *accesses_of(node)[i] = {matrix->place};
    }
    return result.add(std::move(node));
  });
}

}  // namespace ingot
