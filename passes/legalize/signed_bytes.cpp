#include "passes/legalize/signed_bytes.h"

#include <algorithm>
#include <map>

#include "passes/graph/requantization.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/simplify.h"

namespace ingot {
namespace {

constexpr double middle = 128;

class SignChanger {
 public:
  explicit SignChanger(const Graph& original) : original_(original) {}

  NodeId operator()(Graph& result, Node node, NodeId old_id) {
    graph_ = &result;
    if (node.is<node::Input>() && node.dtype == DType::u8) {
      const NodeId id = result.add(std::move(node));
      lowered_[id] = result.bitcast(apply(Op::bit_xor, id, middle), DType::i8);
      return id;
    }
    if (const NodeId bytes = node.dtype == DType::u8 ? lower(node, old_id) : NodeId{}) {
      const NodeId id = apply(Op::bit_xor, result.bitcast(bytes, DType::u8), middle);
      lowered_[id] = bytes;
      return id;
    }
    if (node.operands.empty() || !lowered_.contains(node.operands[0]))
      return result.add(std::move(node));
    if (is_map(node, Op::convert)) {
      const NodeId wide = result.convert(lowered_[node.operands[0]], DType::i32);
      return result.convert(apply(Op::add, wide, middle), node.dtype);
    }
    const bool has_weights = node.is<node::Contract>() && node.dtype == DType::i32 &&
                             result[node.operands[1]].is<node::Constant>();
    return has_weights ? multiply(std::move(node)) : result.add(std::move(node));
  }

 private:
  NodeId apply(Op op, NodeId x, double number) {
    const Shape shape = (*graph_)[x].shape;
    return graph_->map(op, {x, graph_->splat(Scalar::of((*graph_)[x].dtype, number), shape)});
  }

  static void lower_fill(Access& access) {
    access.fill = Scalar::of(DType::i8, access.fill.as_double() - middle);
  }

  /// The signed twin of a u8 node, if it has one.
  NodeId lower(Node node, NodeId old_id) {
    if (const NodeId rounding = rounding_of_quantize(original_, old_id)) {
      NodeId sum = node.operands[0];
      if (original_[old_id].operands[0] == rounding) {
        sum = apply(Op::add, sum, -middle);
      } else {
        const NodeIds terms = (*graph_)[sum].operands;
        sum = graph_->map(Op::add, {terms[0], apply(Op::add, terms[1], -middle)});
      }
      return graph_->convert(sum, DType::i8);
    }
    const auto* pool = node.as<node::Reduce>();
    if (!node.is<node::View>() && !node.is<node::Concat>() && !(pool && pool->op == Op::max))
      return {};
    for (NodeId& operand : node.operands) {
      if (!lowered_.contains(operand)) return {};
      operand = lowered_[operand];
    }
    for (Access* access : accesses_of(node)) lower_fill(*access);
    node.dtype = DType::i8;
    return graph_->add(std::move(node));
  }

  NodeId multiply(Node product) {
    auto& how = std::get<node::Contract>(product.kind);
    Shape columns = product.shape;
    for (int i = 0; i < product.rank(); ++i) {
      if (!how.right.uses({Variable::Kind::axis, i})) columns[i] = 1;
    }
    Access weights = how.right;
    weights.fill = Scalar::of(DType::i32, weights.fill.as_double());
    const NodeId totals = graph_->reduce(graph_->convert(product.operands[1], DType::i32), columns,
                                         {Op::add, weights, how.extents});
    const NodeId correction =
        graph_->view(apply(Op::multiply, totals, middle), product.shape, {axes(columns)});
    lower_fill(how.left);
    product.operands[0] = lowered_[product.operands[0]];
    return graph_->map(Op::add, {graph_->add(std::move(product)), correction});
  }

  const Graph& original_;
  std::map<NodeId, NodeId> lowered_;  // both are in the new graph
  Graph* graph_ = nullptr;
};

}  // namespace

Graph use_signed_bytes(const Graph& graph) {
  const auto quantizes = [&](NodeId id) {
    return graph[id].dtype == DType::u8 && rounding_of_quantize(graph, id);
  };
  if (std::ranges::none_of(graph.ids(), quantizes)) return graph;
  return simplify(rewrite(graph, SignChanger(graph)));
}

}  // namespace ingot
