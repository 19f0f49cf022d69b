#include "passes/graph/weights.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "ir/constants.h"
#include "ir/quantization.h"
#include "ir/weights.h"
#include "passes/graph/fold.h"
#include "passes/graph/ranges.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/walk.h"

namespace ingot {
namespace {

using Operand = node::Dequantize::Operand;

/// Smaller matrices are not worth the code that decodes them.
constexpr int64_t least_size = 1024;
constexpr int64_t least_columns = 8;

bool is_16_bit_float(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
bool is_narrow_integer(DType dtype) { return is_integer(dtype) && bits(dtype) <= 8; }

bool widens_float(DType from, DType to) { return is_16_bit_float(from) && to == DType::f32; }

bool is_exact(DType from, DType to) {
  return widens_float(from, to) ||
         (is_narrow_integer(from) && (to == DType::i32 || (is_float(to) && to != DType::f64)));
}

/// Looks through views, and through the conversions that `passes` allows.
Read trace_conversions(const Graph& graph, const Read& read, bool (*passes)(DType, DType)) {
  return trace(graph, read, [&](NodeId id) {
    const Node& node = graph[id];
    return is_map(node, Op::convert) && passes(graph[node.operands[0]].dtype, node.dtype);
  });
}

/// A tensor as a matrix: some of its axes number the rows, and the others the columns.
struct Matrix {
  Read elements;  // at a row and a column, as axes 0 and 1
  Dims size;
  Indices place;  // the row and the column that the reader wants
};

/// Rows are what a contraction sums over, and columns are what a gather chooses among.
std::optional<Matrix> matrix_of(const Graph& graph, const Node& reader, const Read& source) {
  const auto is_row = [&](const Index& coordinate) {
    if (reader.is<node::Gather>()) return !coordinate.uses(Variable::Kind::loaded);
    return std::ranges::any_of(coordinate.variables(), [&](const Variable& v) {
      return v.kind == Variable::Kind::axis && v.id >= reader.rank();
    });
  };
  const Shape& shape = graph[source.node].shape;
  Matrix matrix{{source.node, Indices(shape.size())}};
  for (const int side : {0, 1}) {
    Dims extents = bounds(shape);
    Indices wanted = source.coordinates;
    for (size_t i = 0; i < shape.size(); ++i) {
      if (is_row(wanted[i]) == (side == 0)) continue;
      extents[i] = 1;
      wanted[i] = 0;
    }
    matrix.size.push_back(element_count(extents));
    if (matrix.size.back() == 0) return {};
    matrix.place.push_back(flatten(wanted, extents));
    const Indices terms = unflatten(axis(side, matrix.size.back()), extents);
    Indices& coordinates = matrix.elements.coordinates;
    for (size_t i = 0; i < shape.size(); ++i) coordinates[i] = coordinates[i] + terms[i];
  }
  // A window makes many products of each weight, so its speed counts for more than its size.
  const auto is_axis = [](const Index& index) { return index.as_variable().has_value(); };
  if (reader.is<node::Contract>() && !std::ranges::all_of(matrix.place, is_axis)) return {};
  if (element_count(matrix.size) < least_size || matrix.size[1] < least_columns) return {};
  return matrix;
}

/// How many of a node's first operands may be weights.
size_t weight_operands(const Node& node) {
  if (!is_float(node.dtype) || node.dtype == DType::f64 || is_storage_only(node.dtype)) return 0;
  return node.is<node::Contract>() ? 2 : node.is<node::Gather>() ? 1 : 0;
}

/// (values - zero points) × scales, with or without either of the two.
struct Affine {
  Read values;
  std::optional<Read> scales;
  std::optional<Read> zero_points;
};

std::optional<Affine> affine_of(const Graph& graph, const Read& elements) {
  const auto operand = [&](const Read& read, size_t i) {
    const Node& node = graph[read.node];
    const NodeId id = node.operands[i];
    const bool is_parameter = node.is<node::Dequantize>() && i != Operand::values;
    return trace_conversions(
        graph,
        {id,
         is_parameter ? parameter_at(node, graph[id].shape, read.coordinates) : read.coordinates},
        // A difference of bytes may be taken in i32.
        [](DType from, DType to) {
          return is_exact(from, to) || (from == DType::i32 && to == DType::f32);
        });
  };
  Affine affine{trace_conversions(graph, elements, is_exact)};
  const Read whole = affine.values;
  if (const Node& node = graph[whole.node]; node.is<node::Dequantize>()) {
    if (node.operands.size() > Operand::minima) return {};
    affine = {operand(whole, Operand::values), operand(whole, Operand::scales)};
    if (node.operands.size() > Operand::zero_points)
      affine.zero_points = operand(whole, Operand::zero_points);
  } else if (is_map(node, Op::multiply) && is_float(node.dtype)) {
    const Node& second = graph[operand(whole, 1).node];
    const size_t scale = is_float(second.dtype) && !is_map(second, Op::subtract) ? 1 : 0;
    affine = {operand(whole, 1 - scale), operand(whole, scale)};
  }
  if (const Node& node = graph[affine.values.node];
      !affine.zero_points && is_map(node, Op::subtract) && bits(node.dtype) > 8) {
    affine.zero_points = operand(affine.values, 1);
    affine.values = operand(affine.values, 0);
  }
  return is_narrow_integer(graph[affine.values.node].dtype) ? std::optional(affine) : std::nullopt;
}

/// The rows after which coordinates over a matrix move on, if they stay put until then.
int64_t block_of(const Indices& coordinates, const Dims& size) {
  const Access access{coordinates};
  const Index column = axis(1, size[1]);
  if (!access.uses({Variable::Kind::axis, 0})) return size[0];
  const Access first = access.at(Indices{0, column});
  int64_t block = 1;
  while (block < size[0] && access.at(Indices{block, column}) == first) ++block;
  const Index row = axis(0, ceil_div(size[0], block)) * block + axis(2, block);
  return access.at(Indices{row, column}).uses({Variable::Kind::axis, 2}) ? 1 : block;
}

/// The most rows that share a scale and a zero point.
int64_t block_of(const Affine& affine, const Dims& size) {
  int64_t block = 0;
  for (const std::optional<Read>& part : {affine.scales, affine.zero_points}) {
    const int64_t own = part ? block_of(part->coordinates, size) : size[0];
    if (own < size[0]) block = std::gcd(block, own);
  }
  return block == 0 ? size[0] : block;
}

bool fits(double low, double high, int width, DType dtype) {
  const double least = is_signed(dtype) ? -std::ldexp(1, width - 1) : 0;
  return low >= least && high < least + std::ldexp(1, width);
}

/// As one number if they are all alike, or else as bytes if they fit the values' `width`.
Tensor narrowest_zero_points(const Tensor& given, int width, DType values) {
  const std::vector<double> zeros = without_broadcasts(given).to_doubles();
  if (std::ranges::count(zeros, zeros[0]) == std::ssize(zeros))
    return Tensor::splat(Scalar::of(DType::f32, zeros[0]), given.shape);
  const bool are_bytes = std::ranges::all_of(zeros, [&](double zero) {
    return zero == std::floor(zero) && fits(zero, zero, width, values);
  });
  return convert(given, are_bytes ? integer_dtype(8, is_signed(values)) : DType::f32);
}

/// Gives a contraction or a gather another operand, which may be of another float dtype.
void replace_operand(Graph& graph, Node& node, size_t operand, const Read& read) {
  *accesses_of(node)[operand] = {read.coordinates};
  // A contraction's precision is taken from its operands' dtypes, so those stay for now.
  const DType before = graph[node.operands[operand]].dtype;
  const bool marks = node.is<node::Contract>() && is_16_bit_float(before);
  node.operands[operand] = marks ? graph.convert(read.node, before) : read.node;
  if (node.is<node::Gather>()) node.dtype = graph[read.node].dtype;
}

class NarrowWeights {
 public:
  explicit NarrowWeights(const Graph& graph)
      : original_(graph), stored_(find_stored_sizes(graph)) {}

  NodeId operator()(Graph& result, Node node, NodeId old_id) {
    rewrite_body(node, find_narrow_weights);
    if (stored_[old_id.number]) return result.add(std::move(node));  // it will be folded
    const DType dtype = node.dtype;
    for (size_t i = 0; i < weight_operands(node); ++i) {
      if (const std::optional<Read> narrow = narrow_operand(result, original_[old_id], i))
        replace_operand(result, node, i, *narrow);
    }
    const bool changes_dtype = node.dtype != dtype;
    const NodeId id = result.add(std::move(node));
    return changes_dtype ? result.convert(id, dtype) : id;
  }

 private:
  /// What is under the views and the casts between floats of an operand, if that is constant.
  std::optional<Read> source_of(const Node& reader, size_t operand) const {
    const Access& access = *accesses_of(reader)[operand];
    if (!stored_[reader.operands[operand].number] || !access.guards.empty()) return {};
    Read read =
        trace_conversions(original_, {reader.operands[operand], access.coordinates}, widens_float);
    // Weights that are dequantized to f16 are a rounded product, and that rounding may be left out.
    const Node& node = original_[read.node];
    if (!is_map(node, Op::convert) || !is_16_bit_float(node.dtype)) return read;
    const Node& product = original_[node.operands[0]];
    const bool rounds = product.dtype == DType::f32 &&
                        (product.is<node::Dequantize>() || is_map(product, Op::multiply));
    return rounds ? Read{node.operands[0], read.coordinates} : read;
  }

  std::optional<Read> narrow_operand(Graph& result, const Node& reader, size_t operand) {
    const std::optional<Read> source = source_of(reader, operand);
    if (!source) return {};
    if (const auto* constant = original_[source->node].as<node::Constant>()) {
      const Tensor& value = constant->value;
      const bool is_cast = value.dtype != original_[reader.operands[operand]].dtype;
      if (!is_cast || value.stored_size() < least_size) return {};
      return Read{result.constant(value), source->coordinates};
    }
    const std::optional<Matrix> matrix = matrix_of(original_, reader, *source);
    // With 2 bits each, a byte holds four. Any more are repetitions.
    const double most = 4 * stored_[source->node.number].value_or(0);
    if (!matrix || static_cast<double>(element_count(matrix->size)) > most) return {};
    const auto [entry, is_new] =
        matrices_.try_emplace({source->node, to_string(matrix->elements.coordinates)});
    if (is_new) entry->second = add_matrix(result, *matrix);
    return entry->second ? std::optional(Read{entry->second, matrix->place}) : std::nullopt;
  }

  NodeId add_matrix(Graph& result, const Matrix& matrix) {
    const std::optional<Affine> affine = affine_of(original_, matrix.elements);
    const int64_t block = affine ? block_of(*affine, matrix.size) : 1;
    if (!affine || (block == 1 && matrix.size[0] > 1)) return {};
    const Dims size{ceil_div(matrix.size[0], block), matrix.size[1]};
    const auto by_block = [&](const std::optional<Read>& part, double otherwise) {
      if (!part) return Tensor::splat(Scalar::of(DType::f32, otherwise), size);
      const Indices at{axis(0, size[0]) * block, axis(1, size[1])};
      return view(value_of(original_, part->node), size, Access{part->coordinates}.at(at));
    };
    const Tensor scales = by_block(affine->scales, 1);
    const auto& [values, coordinates] = affine->values;
    const int width = bits_of(values);
    const Shape shape = to_shape(matrix.size);
    NodeIds operands{
        result.view(copy_constant(original_, values, result), shape, {coordinates}),
        result.constant(is_16_bit_float(scales.dtype) ? scales : convert(scales, DType::f32)),
        result.constant(narrowest_zero_points(by_block(affine->zero_points, 0), width,
                                              original_[values].dtype))};
    return result.add(
        {node::Dequantize{{block, 1}, width}, std::move(operands), DType::f32, shape});
  }

  /// Packed integers are judged by the masks that unpack them, so that they stay packed.
  int bits_of(NodeId values) const {
    const Node& node = original_[values];
    Graph alone;
    copy_constant(original_, values, alone);
    Range range = find_ranges(alone).back();
    if (!fits(range.low, range.high, 4, node.dtype)) {
      std::tie(range.low, range.high) =
          range_of_bytes(without_broadcasts(value_of(original_, values)));
    }
    int width = 1;
    while (!fits(range.low, range.high, width, node.dtype)) ++width;
    return width;
  }

  const Graph& original_;
  std::vector<std::optional<double>> stored_;
  std::map<std::pair<NodeId, std::string>, NodeId> matrices_;  // no node for what cannot be one
};

}  // namespace

Graph find_narrow_weights(const Graph& graph) { return rewrite(graph, NarrowWeights(graph)); }

std::optional<FloatMatrix> float_matrix(const Graph& graph, const Node& reader, size_t operand) {
  if (operand >= weight_operands(reader)) return {};
  const NodeId id = reader.operands[operand];
  const auto* constant = graph[id].as<node::Constant>();
  const Access& access = *accesses_of(reader)[operand];
  if (!constant || !is_float(graph[id].dtype) || !access.guards.empty()) return {};
  const std::optional<Matrix> matrix = matrix_of(graph, reader, {id, access.coordinates});
  if (!matrix || constant->value.stored_size() < element_count(matrix->size)) return {};
  const auto values = lazy_view(constant->value, matrix->size, {matrix->elements.coordinates});
  return values ? std::optional(FloatMatrix{*values, matrix->place}) : std::nullopt;
}

bool is_weight_matrix(const Node& node) {
  const auto* how = node.as<node::Dequantize>();
  return how && how->bits > 0;
}

}  // namespace ingot
