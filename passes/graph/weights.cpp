#include "passes/graph/weights.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "ir/complexity.h"
#include "ir/evaluate.h"
#include "ir/expressions.h"
#include "passes/graph/rewrite.h"

namespace ingot {
namespace {

/// Smaller matrices are not worth the code that decodes them.
constexpr int64_t least_size = 1024;
constexpr int64_t least_columns = WeightFormat::strip_width / 2;

/// A node, at some coordinates.
struct Read {
  NodeId node;
  Access access;
};

/// A tensor as a matrix: some of its axes number the rows, and the others the columns.
struct Matrix {
  Read elements;  // at a row and a column, as axes 0 and 1
  Dims size;
  Indices place;  // the row and the column that the reader wants
};

bool is_map(const Node& node, Op op) {
  return node.is<node::Map>() && node.as<node::Map>()->op == op;
}

bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

bool is_exact(DType from, DType to) {
  if (is_half(from)) return to == DType::f32;
  return (from == DType::i8 || from == DType::u8) &&
         (to == DType::i32 || (is_float(to) && to != DType::f64));
}

/// Looks through views, and through the conversions that `passes` allows.
template <class Predicate>
Read trace(const Graph& graph, Read read, const Predicate& passes) {
  while (true) {
    const Node& node = graph[read.node];
    if (const auto* view = as_plain_view(node)) {
      const std::optional<Access> behind = bounded_at(view->access, read.access.coordinates);
      if (!behind) return read;
      read.access = *behind;
    } else if (!is_map(node, Op::convert) || !passes(graph[node.operands[0]].dtype, node.dtype)) {
      return read;
    }
    read.node = node.operands[0];
  }
}

/// The rows after which an access over a matrix moves on, if it stays put until then.
int64_t block_of(const Access& access, const Dims& size) {
  const Index column = axis(1, size[1]);
  if (!access.uses({Variable::Kind::axis, 0})) return size[0];
  const Access first = access.at(Indices{0, column});
  int64_t block = 1;
  while (block < size[0] && access.at(Indices{block, column}) == first) ++block;
  const Index row = axis(0, ceil_div(size[0], block)) * block + axis(2, block);
  return access.at(Indices{row, column}).uses({Variable::Kind::axis, 2}) ? 1 : block;
}

class Packer {
 public:
  explicit Packer(const Graph& graph) : original_(graph) {
    for (const NodeId id : graph.ids()) stored_.push_back(stored_size(graph[id]));
    for (const NodeId id : graph.ids()) {
      for (size_t i = 0; i < weight_operands(graph[id]); ++i) {
        const std::optional<Matrix> matrix = matrix_of(graph[id], i);
        if (matrix && original_[matrix->elements.node].is<node::Constant>())
          (graph[id].is<node::Gather>() ? gathered_ : multiplied_).insert(fingerprint(*matrix));
      }
    }
  }

  NodeId operator()(Graph& result, Node node, NodeId old_id) {
    rewrite_body(node, pack_weights);
    if (stored_[old_id.number]) return result.add(std::move(node));  // it will be folded
    const DType dtype = node.dtype;
    for (size_t i = 0; i < weight_operands(node); ++i) {
      const std::optional<Read> narrow = narrow_operand(result, original_[old_id], i);
      if (!narrow) continue;
      *accesses_of(node)[i] = narrow->access;
      // A contraction of two halves is marked as such, so packed ones keep their dtype for now.
      const DType before = result[node.operands[i]].dtype;
      const bool marks = node.is<node::Contract>() && is_half(before);
      node.operands[i] = marks ? result.convert(narrow->node, before) : narrow->node;
      if (node.is<node::Gather>()) node.dtype = result[narrow->node].dtype;
    }
    const bool changes_dtype = node.dtype != dtype;
    const NodeId id = result.add(std::move(node));
    return changes_dtype ? result.convert(id, dtype) : id;
  }

 private:
  static size_t weight_operands(const Node& node) {
    if (!is_float(node.dtype) || node.dtype == DType::f64 || is_storage_only(node.dtype)) return 0;
    return node.is<node::Contract>() ? 2 : node.is<node::Gather>() ? 1 : 0;
  }

  /// How many elements of constants a node is made from. None if it depends on anything else.
  std::optional<double> stored_size(const Node& node) const {
    if (const auto* constant = node.as<node::Constant>())
      return static_cast<double>(constant->value.stored_size());
    const auto varies = [](const Index& index) {
      return index.uses(Variable::Kind::symbol) || index.uses(Variable::Kind::counter);
    };
    const auto is_known = [&](NodeId id) { return stored_[id.number].has_value(); };
    if (node.is<node::Input>() || node.is<node::Loop>() ||
        !std::ranges::all_of(node.operands, is_known) ||
        std::ranges::any_of(expressions(node), varies)) {
      return {};
    }
    double total = 0;
    for (const NodeId id : node.operands) total += stored_[id.number].value_or(0);
    return total;
  }

  /// What is under the views and the casts between floats of an operand, if that is constant.
  std::optional<Read> source_of(const Node& reader, size_t operand) const {
    const Access& access = *accesses_of(reader)[operand];
    if (!stored_[reader.operands[operand].number] || !access.guards.empty()) return {};
    const Read read = trace(original_, {reader.operands[operand], access}, is_exact_for_floats);
    // Dequantized halves are a rounded product, and that rounding is one that may be left out.
    const Node& node = original_[read.node];
    const bool rounds = is_map(node, Op::convert) && is_half(node.dtype) &&
                        is_map(original_[node.operands[0]], Op::multiply) &&
                        original_[node.operands[0]].dtype == DType::f32;
    return rounds ? Read{node.operands[0], read.access} : read;
  }

  static bool is_exact_for_floats(DType from, DType to) {
    return is_half(from) && is_exact(from, to);
  }

  /// Rows are what a contraction sums over, and columns are what a gather chooses among.
  std::optional<Matrix> matrix_of(const Node& reader, size_t operand) const {
    const std::optional<Read> source = source_of(reader, operand);
    if (!source) return {};
    const auto is_row = [&](const Index& coordinate) {
      if (reader.is<node::Gather>()) return !coordinate.uses(Variable::Kind::loaded);
      return std::ranges::any_of(coordinate.variables(), [&](const Variable& v) {
        return v.kind == Variable::Kind::axis && v.id >= reader.rank();
      });
    };
    const Shape& shape = original_[source->node].shape;
    Matrix matrix{{source->node, {Indices(shape.size())}}};
    for (const int side : {0, 1}) {
      Dims extents = bounds(shape);
      Indices wanted = source->access.coordinates;
      for (size_t i = 0; i < shape.size(); ++i) {
        if (is_row(wanted[i]) == (side == 0)) continue;
        extents[i] = 1;
        wanted[i] = 0;
      }
      matrix.size.push_back(element_count(extents));
      if (matrix.size.back() == 0) return {};
      matrix.place.push_back(flatten(wanted, extents));
      const Indices digits = unflatten(axis(side, matrix.size.back()), extents);
      Indices& coordinates = matrix.elements.access.coordinates;
      for (size_t i = 0; i < shape.size(); ++i) coordinates[i] = coordinates[i] + digits[i];
    }
    // A window makes many products of each weight, so its speed counts for more than its size.
    const auto is_axis = [](const Index& index) { return index.as_variable().has_value(); };
    if (reader.is<node::Contract>() && !std::ranges::all_of(matrix.place, is_axis)) return {};
    // With 2 bits each, a byte holds four.
    const auto most = 4 * stored_[source->node.number].value_or(0);
    const int64_t size = element_count(matrix.size);
    if (size < least_size || matrix.size[1] < least_columns || static_cast<double>(size) > most)
      return {};
    return matrix;
  }

  /// Alike for equal matrices of constants, whichever way they lie. A false match costs nothing.
  Dims fingerprint(const Matrix& matrix) const {
    const Tensor& tensor = original_[matrix.elements.node].as<node::Constant>()->value;
    Dims marks = matrix.size;
    constexpr int samples = 8;
    for (int i = 0; i < samples; ++i) {
      const Indices at{matrix.size[0] * i / samples, matrix.size[1] * i / samples};
      const Index position = flatten(matrix.elements.access.at(at).coordinates, tensor.shape);
      marks.push_back(static_cast<int64_t>(tensor.at(position.constant()).bits));
    }
    return marks;
  }

  std::optional<Read> narrow_operand(Graph& result, const Node& reader, size_t operand) {
    if (const std::optional<Matrix> matrix = matrix_of(reader, operand)) {
      const auto [entry, is_new] =
          packed_.try_emplace({matrix->elements.node, to_string(matrix->elements.access)});
      if (std::optional<PackedWeights> weights = is_new ? pack(*matrix) : std::nullopt) {
        entry->second = result.add({node::Weights{std::make_shared<PackedWeights>(*weights)},
                                    {},
                                    DType::f32,
                                    to_shape(matrix->size)});
      }
      if (entry->second) return Read{entry->second, {matrix->place}};
    }
    const std::optional<Read> source = source_of(reader, operand);
    const auto* constant = source ? original_[source->node].as<node::Constant>() : nullptr;
    if (!constant || constant->value.dtype == original_[reader.operands[operand]].dtype ||
        constant->value.stored_size() < least_size) {
      return {};
    }
    return Read{result.constant(constant->value), source->access};
  }

  std::optional<PackedWeights> pack(const Matrix& matrix) const {
    if (!original_[matrix.elements.node].is<node::Constant>()) return pack_integers(matrix);
    const Dims marks = fingerprint(matrix);
    if (!gathered_.contains(marks) || !multiplied_.contains(marks)) return {};
    return PackedWeights::of_floats(sample(matrix.elements, matrix.size, 1));
  }

  /// Knows (steps - zero point) × scale, with or without either of the two.
  std::optional<PackedWeights> pack_integers(const Matrix& matrix) const {
    const auto operand = [&](const Read& read, int i) {
      // A difference of bytes may be taken in i32.
      return trace(original_, {original_[read.node].operands[i], read.access},
                   [](DType from, DType to) {
                     return is_exact(from, to) || (from == DType::i32 && to == DType::f32);
                   });
    };
    Read steps = trace(original_, matrix.elements, is_exact);
    std::optional<Read> scale;
    std::optional<Read> zero_point;
    if (is_map(original_[steps.node], Op::multiply) && is_float(original_[steps.node].dtype)) {
      const int first = is_float(original_[operand(steps, 1).node].dtype) &&
                                !is_map(original_[operand(steps, 1).node], Op::subtract)
                            ? 0
                            : 1;
      scale = operand(steps, 1 - first);
      steps = operand(steps, first);
    }
    if (is_map(original_[steps.node], Op::subtract) && bits(original_[steps.node].dtype) > 8) {
      zero_point = operand(steps, 1);
      steps = operand(steps, 0);
    }
    const DType dtype = original_[steps.node].dtype;
    if (dtype != DType::i8 && dtype != DType::u8) return {};

    int64_t block = 0;
    for (const std::optional<Read>& part : {scale, zero_point}) {
      const int64_t own = part ? block_of(part->access, matrix.size) : matrix.size[0];
      if (own < matrix.size[0]) block = std::gcd(block, own);
    }
    if (block == 1) return {};
    if (block == 0) block = matrix.size[0];
    const auto by_block = [&](const std::optional<Read>& part, double otherwise) {
      const Dims size{ceil_div(matrix.size[0], block), matrix.size[1]};
      const Tensor values = part ? sample(*part, size, block)
                                 : Tensor::splat(Scalar::of(DType::f32, otherwise), size);
      return is_half(values.dtype) ? values : convert(values, DType::f32);
    };
    return PackedWeights::of_integers(sample(steps, matrix.size, 1), by_block(scale, 1),
                                      by_block(zero_point, 0), block);
  }

  /// Every `step`-th row of a matrix.
  Tensor sample(const Read& read, const Dims& size, int64_t step) const {
    const Indices at{axis(0, size[0]) * step, axis(1, size[1])};
    return view(value_of(read.node), size, read.access.at(at));
  }

  Tensor value_of(NodeId root) const {
    std::map<NodeId, Tensor> values{{root, {}}};
    for (auto entry = values.rbegin(); entry != values.rend(); ++entry) {
      for (const NodeId operand : original_[entry->first].operands) values.try_emplace(operand);
    }
    for (auto& [id, value] : values) {
      std::vector<Tensor> operands;
      for (const NodeId operand : original_[id].operands) operands.push_back(values.at(operand));
      value = evaluate(original_[id], operands);
    }
    return values.at(root);
  }

  const Graph& original_;
  std::vector<std::optional<double>> stored_;
  std::set<Dims> gathered_;  // fingerprints
  std::set<Dims> multiplied_;
  std::map<std::pair<NodeId, std::string>, NodeId> packed_;  // no node for what cannot be
};

}  // namespace

Graph pack_weights(const Graph& graph) { return rewrite(graph, Packer(graph)); }

Graph unpack_weights(const Graph& graph) {
  return rewrite(graph, [&](Graph& result, Node node, NodeId) {
    rewrite_body(node, unpack_weights);
    for (size_t i = 0; node.is<node::Contract>() && i < 2; ++i) {
      if (const auto* weights = result[node.operands[i]].as<node::Weights>())
        node.operands[i] = result.constant(weights->packed->unpack());
    }
    return result.add(std::move(node));
  });
}

}  // namespace ingot
