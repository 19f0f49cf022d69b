#include "passes/schedule/gpu/embeddings.h"

#include "passes/graph/rewrite.h"
#include "passes/schedule/gpu/operand.h"
#include "passes/schedule/gpu/weight_layout.h"

namespace ingot::gpu {
namespace {

/// Panels are read as a matrix that has a column for each of their lines.
void read_packed(Graph& graph, Node& gather, const FloatMatrix& matrix, DType dtype,
                 const GpuTraits& gpu) {
  const Tensor& values = matrix.values;
  Dims size = values.shape;
  Access packing{axes(to_shape(size))};
  Indices place = matrix.place;
  if (const Panels panels{1, size[1], size[0], bytes(dtype)}; panels.suit(gpu)) {
    size = {panels.block_depth(), panels.blocks() * Panels::block_columns};
    const Index line = axis(1, size[1]);
    const Indices at = panels.element_at(line / Panels::block_columns, line % Panels::block_columns,
                                         axis(0, size[0]));
    packing = Access::padded({at[2], at[1]}, to_shape(values.shape), {values.dtype, 0});
    add_guard(packing.guards, -at[0]);
    place = {panels.swizzle(interleaved(place[1]), place[0] % panels.block_depth()),
             panels.line_of(0, place[1], place[0])};
  }
  gather.operands[0] = add_float_weights(graph, values, size, std::move(packing), dtype);
  gather.dtype = dtype;
  *accesses_of(gather)[0] = {place};
}

}  // namespace

Graph gather_from_packed_weights(const Graph& graph, const TiedEmbeddings& tied,
                                 const GpuTraits& gpu) {
  return rewrite(graph, [&](Graph& result, Node node, NodeId) {
    rewrite_body(node,
                 [&](const Graph& body) { return gather_from_packed_weights(body, tied, gpu); });
    const DType dtype = node.dtype;
    const auto matrix = node.is<node::Gather>() ? float_matrix(result, node, 0) : std::nullopt;
    const auto precision = matrix ? tied.precision_of(matrix->values) : std::nullopt;
    if (!matrix || !precision) return result.add(std::move(node));
    // Between f16 and bf16, the rows would lose digits or range for nothing.
    const DType packed = weight_dtype(*precision, matrix->values.dtype);
    if (packed == dtype || bytes(packed) < bytes(dtype))
      read_packed(result, node, *matrix, packed, gpu);
    return result.convert(result.add(std::move(node)), dtype);
  });
}

}  // namespace ingot::gpu
