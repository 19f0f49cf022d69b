#include "passes/graph/simplify.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

#include "ir/complexity.h"
#include "ir/error.h"
#include "passes/graph/checks.h"
#include "passes/graph/fold.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/simplify_access.h"
#include "passes/graph/simplify_concat.h"
#include "passes/graph/simplify_products.h"
#include "passes/graph/weights.h"

namespace ingot {
namespace {

bool is_empty(const Shape& shape) { return element_count(shape) == 0; }

/// Whether every value of one type is also one of the other.
bool widens(DType from, DType to) {
  if (is_float(from) != is_float(to) || bits(from) >= bits(to)) return false;
  return is_float(from) || is_signed(to) || !is_signed(from);
}

/// Equal for nodes that are sure to have one value; empty for those that are not compared.
std::string identity_of(const Node& node) {
  if (node.is<node::Input>() || node.is<node::Loop>()) return {};
  if (const auto* view = node.as<node::View>(); view && view->keep) return {};
  std::string key =
      fmt::format("{} {}{}", node.kind.index(), to_string(node.dtype), to_string(node.shape));
  for (const NodeId operand : node.operands) key += fmt::format(" {}", operand.number);
  if (const auto* constant = node.as<node::Constant>()) {
    const Tensor& value = constant->value;
    if (const auto splat = value.as_splat()) return key + fmt::format("={}", splat->bits);
    return key + fmt::format("@{}{}", static_cast<const void*>(value.data),
                             to_string(to_shape(value.strides)));
  }
  for (const Access* access : accesses_of(node)) key += fmt::format("/{}", access->fill.bits);
  return key + describe(node.kind);
}

class Simplifier {
 public:
  explicit Simplifier(const Graph& original) : deferred_(find_weight_recipes(original)) {}

  NodeId operator()(Graph& result, Node node, NodeId old_id) {
    if (deferred_[old_id.number]) return result.add(std::move(node));
    graph_ = &result;
    rewrite_body(node, simplify);
    if (const auto* concat = node.as<node::Concat>()) {
      for (NodeId& part : node.operands)
        part = cancel_slice_of_concat(result, part, concat->axis, adder());
    }
    return add(std::move(node));
  }

 private:
  const Node& operator[](NodeId id) const { return (*graph_)[id]; }

  std::function<NodeId(Node)> adder() { return std::bind_front(&Simplifier::add, this); }

  NodeId add(Node node) {
    if (const NodeId trivial = without_work(node)) return trivial;
    if (node.is<node::Check>()) {
      if (always_passes(*graph_, node)) return node.operands[0];
      has_checks_ = true;
    }
    use_index_formulas(*graph_, node, has_checks_);
    absorb_operands(node);
    split_reduced_axes(node);
    if (const NodeId apart = before_flattening(*graph_, node, adder())) return apart;
    const NodeIds parts = node.operands;
    if (node.is<node::Concat>()) reuse_prefix(node);
    if (const NodeId simpler = by_algebra(node)) return simpler;
    // Equal nodes are found before they are folded, since each folding has memory of its own.
    const std::string key = identity_of(node);
    if (key.empty()) return graph_->add(std::move(node));
    NodeId& known = known_[key];
    if (!known) {
      std::optional<Tensor> value = fold(*graph_, node);
      known =
          value ? add({node::Constant{std::move(*value)}, {}, node.dtype, node.shape, node.source})
                : graph_->add(std::move(node));
    }
    if (const auto* concat = (*this)[known].as<node::Concat>())
      concats_[{concat->axis, parts}] = known;
    return known;
  }

  NodeId splat(Scalar value, const Shape& shape) {
    if (is_static(shape))
      return add({node::Constant{Tensor::splat(value, bounds(shape))}, {}, value.dtype, shape});
    return add({node::View{}, {splat(value, {})}, value.dtype, shape});
  }

  /// A node of another's type.
  NodeId add_like(const Node& node, NodeKind kind, NodeIds operands) {
    return add({std::move(kind), std::move(operands), node.dtype, node.shape});
  }

  /// The value of a node that has no elements, or reads none.
  NodeId without_work(Node& node) {
    if (node.is<node::Input>() || node.is<node::Constant>() || node.is<node::Loop>()) return {};
    const Scalar zero{node.dtype, 0};
    if (is_empty(node.shape)) {
      if (is_static(node.shape)) return splat(zero, node.shape);
      return graph_->splat(zero, node.shape);
    }
    if (const auto* reduce = node.as<node::Reduce>(); reduce && is_empty(reduce->extents)) {
      const bool by_value = reduce->result == node::Reduce::Result::value;
      return splat(by_value ? identity(reduce->op, node.dtype) : zero, node.shape);
    }
    if (const auto* contract = node.as<node::Contract>(); contract && is_empty(contract->extents)) {
      return splat(zero, node.shape);
    }
    if (const auto* result = node.as<node::Result>()) {
      const Node& loop = (*this)[node.operands[0]];
      if (loop.as<node::Loop>()->trips.high() <= 0) return loop.operands[result->carried];
    }
    if (node.is<node::Scatter>() && is_empty((*this)[node.operands[1]].shape))
      return node.operands[0];
    if (node.is<node::Concat>()) {
      std::erase_if(node.operands, [&](NodeId part) { return is_empty((*this)[part].shape); });
      if (node.operands.size() == 1) return node.operands[0];
    }
    const std::vector<Access*> accesses = accesses_of(node);
    for (size_t i = 0; i < accesses.size(); ++i) {
      const Node& operand = (*this)[node.operands[i]];
      const auto never = [](const Index& guard) { return guard.high() < 0; };
      if (!is_empty(operand.shape) && std::ranges::none_of(accesses[i]->guards, never)) continue;
      const Scalar fill =
          accesses[i]->guards.empty() ? Scalar{operand.dtype, 0} : accesses[i]->fill;
      *accesses[i] = {};
      node.operands[i] = splat(fill, {});
    }
    return {};
  }

  /// Makes views, and the conversions that a contraction does anyway, part of their reader.
  void absorb_operands(Node& node) const {
    const std::vector<Access*> accesses = accesses_of(node);
    for (size_t i = 0; i < accesses.size(); ++i) {
      Access& access = *accesses[i];
      while (true) {
        const Node& operand = (*this)[node.operands[i]];
        const auto* view = operand.as<node::View>();
        const auto* map = operand.as<node::Map>();
        auto whole = view && !view->keep ? compose(access, view->access) : std::nullopt;
        if (whole) whole = whole->within(domain_of(node));
        if (whole && outgrows(*whole, access, view->access)) break;
        // Generators of products count on constant strides.
        if (whole && multiplies(node) && whole->has_variable_strides()) break;
        // A convolution over tokens laid out as an image is better off with that image, and its
        // halo.
        if (whole && node.is<node::Contract>() && pads_edges(access, operand.shape) &&
            !pads_edges(*whole, (*this)[operand.operands[0]].shape) &&
            view->access.guards.empty()) {
          break;
        }
        if (whole) {
          access = *whole;
        } else if (!multiplies(node) || i >= node::Attention::modifiers || !map ||
                   map->op != Op::convert ||
                   !narrow_fill(access, (*this)[operand.operands[0]].dtype, operand.dtype)) {
          break;
        }
        node.operands[i] = operand.operands[0];
      }
    }
  }

  static bool narrow_fill(Access& access, DType narrow, DType wide) {
    if (!widens(narrow, wide)) return false;
    if (access.guards.empty()) return true;
    const Scalar fill = evaluate(Op::convert, narrow, {&access.fill, 1});
    if (evaluate(Op::convert, wide, {&fill, 1}) != access.fill) return false;
    access.fill = fill;
    return true;
  }

  NodeId by_algebra(const Node& node) {
    if (const std::optional<Index> formula = as_formula(*graph_, node);
        formula && !node.is<node::Iota>()) {
      return add_like(node, node::Iota{*formula}, {});
    }
    if (const auto* view = node.as<node::View>(); view && !view->keep) {
      if (view->access.is_identity(node.shape, (*this)[node.operands[0]].shape))
        return node.operands[0];
    }
    if (const auto* reduce = node.as<node::Reduce>();
        reduce && is_static(reduce->extents) && element_count(reduce->extents) == 1) {
      if (reduce->result != node::Reduce::Result::value) return splat({node.dtype, 0}, node.shape);
      Indices point = axes(node.shape);
      point.resize(point.size() + reduce->extents.size());
      return add_like(node, node::View{reduce->access.at(point)}, node.operands);
    }
    if (const auto* gather = node.as<node::Gather>(); gather && node.operands.size() == 1) {
      return add_like(node, node::View{gather->access}, node.operands);
    }
    const auto* map = node.as<node::Map>();
    if (!map) return {};
    const NodeId simpler = by_algebra(node, map->op);
    return simpler ? simpler : before_merging(node);
  }

  NodeId by_algebra(const Node& node, Op op) {
    const NodeIds& operands = node.operands;
    const auto is = [&](size_t i, double value) {
      const std::optional<Scalar> known = as_splat(*graph_, operands[i]);
      return known && known->as_double() == value;
    };
    switch (op) {
      case Op::add:
      case Op::multiply:
        // Adding zero to a float is not quite nothing: it takes the sign from a zero.
        if (op == Op::add && is_float(node.dtype)) break;
        if (is(1, op == Op::add ? 0 : 1)) return operands[0];
        if (is(0, op == Op::add ? 0 : 1)) return operands[1];
        break;
      case Op::divide: return as_multiplication(node);
      case Op::pow:
        if (is(1, 1)) return operands[0];
        if (is(1, 2)) return add_like(node, node::Map{Op::multiply}, {operands[0], operands[0]});
        if (!is(1, 3)) break;
        return add_like(
            node, node::Map{Op::multiply},
            {add_like(node, node::Map{Op::multiply}, {operands[0], operands[0]}), operands[0]});
      case Op::select:
        if (is(0, 1) || operands[1] == operands[2]) return operands[1];
        if (is(0, 0)) return operands[2];
        break;
      case Op::less:
      case Op::less_equal: return decided_comparison(node, op);
      case Op::convert:
        // Folding needs a static shape, and a scale or a mask's fill should be a number in any.
        if (const std::optional<Scalar> known = as_splat(*graph_, operands[0]);
            known && node.dtype == DType::f32 && !is_static(node.shape)) {
          return splat(evaluate(op, node.dtype, {&*known, 1}), node.shape);
        }
        [[fallthrough]];
      case Op::bitcast:
        if ((*this)[operands[0]].dtype == node.dtype) return operands[0];
        break;
      default: break;
    }
    return {};
  }

  /// Does a map before the reshape that merges its operand's axes, if its other operands are
  /// broadcasts. Group norms flatten an image so, and the image's own axes are the ones to run
  /// along.
  NodeId before_merging(Node node) {
    const auto merging =
        std::ranges::find_if(node.operands, [&](NodeId id) { return merges_axes(*graph_, id); });
    if (merging == node.operands.end()) return {};
    const Node reshape = (*this)[*merging];
    const Access& access = reshape.as<node::View>()->access;
    const Shape shape = (*this)[reshape.operands[0]].shape;
    const std::optional<Indices> back = invert(access.coordinates, node.shape, shape);
    const auto can_follow = [&](NodeId id) {
      const auto* view = (*this)[id].as<node::View>();
      return is_broadcast(*graph_, id) || (view && !view->keep && view->access == access);
    };
    if (!back || !std::ranges::all_of(node.operands, can_follow)) return {};
    for (NodeId& id : node.operands)
      id = add({node::View{{*back}}, {id}, (*this)[id].dtype, shape});
    node.shape = shape;
    const DType dtype = node.dtype;
    return add({reshape.kind, {add(std::move(node))}, dtype, reshape.shape});
  }

  /// Turns concat(a, b, c) into concat(concat(a, b), c) if the inner one exists anyway. Each then
  /// lies inside the next, and a network that keeps on appending copies nothing.
  void reuse_prefix(Node& node) {
    const int axis = node.as<node::Concat>()->axis;
    const NodeIds parts = node.operands;
    for (auto end = parts.end() - 1; end - parts.begin() >= 2; --end) {
      const auto prefix = concats_.find({axis, {parts.begin(), end}});
      if (prefix == concats_.end()) continue;
      node.operands = {prefix->second};
      node.operands.insert(node.operands.end(), end, parts.end());
      break;
    }
  }

  /// Only a power of two has a reciprocal that gives the same bits.
  NodeId as_multiplication(const Node& quotient) {
    const std::optional<Scalar> divisor = as_splat(*graph_, quotient.operands[1]);
    if (!divisor || !is_float(quotient.dtype)) return {};
    int exponent = 0;
    if (std::frexp(divisor->as_double(), &exponent) != 0.5 || std::abs(exponent) > 14) return {};
    const NodeId factor =
        splat(Scalar::of(quotient.dtype, 1 / divisor->as_double()), quotient.shape);
    return add_like(quotient, node::Map{Op::multiply}, {quotient.operands[0], factor});
  }

  NodeId decided_comparison(const Node& node, Op op) {
    const std::optional<Index> left = formula_of(*graph_, node.operands[0]);
    const std::optional<Index> right = formula_of(*graph_, node.operands[1]);
    if (!left || !right) return {};
    const Index margin = *right - *left - (op == Op::less ? 1 : 0);
    const bool always = least_over(margin, node.shape).low() >= 0;
    if (!always && least_over(-1 - margin, node.shape).low() < 0) return {};
    return splat(Scalar::of(DType::boolean, always ? 1 : 0), node.shape);
  }

  std::vector<bool> deferred_;
  Graph* graph_ = nullptr;
  bool has_checks_ = false;  // so far
  std::unordered_map<std::string, NodeId> known_;
  std::map<std::pair<int, NodeIds>, NodeId> concats_;  // by axis and parts
};

}  // namespace

Graph simplify(const Graph& graph) { return rewrite(graph, Simplifier(graph)); }

}  // namespace ingot
