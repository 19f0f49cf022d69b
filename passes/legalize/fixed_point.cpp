#include "passes/legalize/fixed_point.h"

#include <algorithm>
#include <map>

#include "passes/graph/ranges.h"
#include "passes/graph/requantization.h"
#include "passes/graph/rewrite.h"
#include "passes/graph/simplify.h"
#include "passes/legalize/affine.h"
#include "passes/legalize/fixed_point_softmax.h"

namespace ingot {
namespace {

/// For each node, whether it is a float that some `Quantize` rounds or depends on, through floats
/// alone.
std::vector<bool> find_rounded(const Graph& graph) {
  std::vector<bool> found(graph.size());
  for (NodeId id{graph.size() - 1}; id; --id.number) {
    if (const NodeId rounding = rounding_of_quantize(graph, id)) found[rounding.number] = true;
    if (!found[id.number] || graph[id].is<node::Contract>()) continue;
    for (const NodeId operand : graph[id].operands)
      found[operand.number] = found[operand.number] || graph[operand].dtype == DType::f32;
  }
  return found;
}

/// Each float node is kept, and may also get an affine form. What the roundings then no longer need
/// is dropped.
class Converter {
 public:
  explicit Converter(const Graph& original)
      : original_(original),
        users_(users_of(original)),
        ranges_(find_ranges(original)),
        rounded_(find_rounded(original)),
        replaced_(original.size()) {}

  NodeId operator()(Graph& result, Node node, NodeId id) {
    graph_ = &result;
    rewrite_body(node, use_fixed_point);
    if (const NodeId integers = quantize(id)) return replaced_[id.number] = integers;
    if (rounded_[id.number] && element_count(node.shape) > 0) record(id);
    return replaced_[id.number] = result.add(std::move(node));
  }

 private:
  using Form = std::optional<Affine>;

  FixedPointWriter writer(NodeId id) const { return {*graph_, original_[id].shape}; }

  const Affine* form_of(NodeId id) const {
    const auto found = forms_.find(id);
    return found == forms_.end() ? nullptr : &found->second;
  }

  /// Far enough from the ends of f32 and f64 that neither overflows on the way.
  static bool is_moderate(const Coefficients& x) { return magnitudes(x).greatest() < 1e30; }

  NodeId quantize(NodeId id) {
    const NodeId rounding = rounding_of_quantize(original_, id);
    const Affine* x = rounding ? form_of(original_[rounding].operands[0]) : nullptr;
    if (!x) return {};
    const NodeId sum = original_[id].operands[0];
    const std::optional<Coefficients> zero_point =
        sum == rounding ? 0 : Coefficients::of(original_, original_[sum].operands[1]);
    if (!zero_point || !(*zero_point - rounded(*zero_point)).are(0)) return {};
    if (magnitudes(*zero_point).greatest() > UINT16_MAX) return {};
    return writer(id).quantize(*x, *zero_point, original_[id].dtype);
  }

  void record(NodeId id) {
    const Node& node = original_[id];
    Form form;
    if (const auto* map = node.as<node::Map>()) form = of_map(id, map->op);
    if (node.is<node::View>()) form = of_view(id);
    if (node.is<node::Reduce>()) form = of_pool(id);
    if (node.is<node::Concat>()) form = of_concat(id);
    if (!form || !is_moderate(form->bound() + form->error)) return;
    // Otherwise a chain of residual sums would keep every layer's result alive.
    const bool is_shared = users_[id.number].size() > 1;
    if (form->terms.size() > (is_shared ? 1 : 4)) form = writer(id).collapse(*form);
    forms_.emplace(id, std::move(*form));
  }

  /// A constant that was added to them, as a zero point's correction is, joins the offset.
  Form of_integers(NodeId id) const {
    const Node& node = original_[id];
    const Range& range = ranges_[id.number];
    if (!is_integer(node.dtype) || is_storage_only(node.dtype) || !range.fits(DType::i32))
      return {};
    const bool adds = is_map(node, Op::add);
    if (adds || is_map(node, Op::subtract)) {
      const Range& rest = ranges_[node.operands[0].number];
      const std::optional<Coefficients> given = Coefficients::of(original_, node.operands[1]);
      const Coefficients offset = given.value_or(0) * (adds ? 1 : -1);
      const Range sum{rest.low + offset.least(), rest.high + offset.greatest()};
      const Form form = given && sum.fits(node.dtype) ? of_integers(node.operands[0]) : Form{};
      if (form) return form->plus(offset);
    }
    if (is_map(node, Op::convert) && ranges_[node.operands[0].number].fits(node.dtype)) {
      if (Form form = of_integers(node.operands[0])) return form;
    }
    return Affine{{{replaced_[id.number], std::max(range.magnitude(), 1.0)}}};
  }

  Form of_map(NodeId id, Op op) {
    const NodeIds& operands = original_[id].operands;
    if (op == Op::convert) return of_integers(operands[0]);
    if (const std::optional<Softmax> softmax = match_softmax(original_, id)) {
      const Affine* logits = form_of(softmax->logits);
      return logits ? add_softmax(*graph_, *softmax, *logits) : Form{};
    }
    const Affine* a = form_of(operands[0]);
    if (op == Op::negate && a) return a->times(-1);
    if (operands.size() != 2) return {};
    const Affine* b = form_of(operands[1]);
    if (a && b) return of_pair(id, op, *a, *b);
    if (!a && (!b || op == Op::divide)) return {};
    const std::optional<Coefficients> constant = Coefficients::of(original_, operands[a ? 1 : 0]);
    if (!constant || std::isnan(constant->greatest())) return {};
    const Affine& x = a ? *a : *b;
    switch (op) {
      case Op::add: return x.plus(*constant);
      case Op::subtract: return a ? x.plus(0 - *constant) : x.times(-1).plus(*constant);
      case Op::multiply: return x.times(*constant);
      case Op::divide: return x.times(1 / *constant);
      case Op::max: return x.between(*constant, HUGE_VAL);
      case Op::min: return x.between(-HUGE_VAL, *constant);
      default: return {};
    }
  }

  Form of_pair(NodeId id, Op op, Affine a, Affine b) {
    if (op == Op::multiply) {
      a = writer(id).collapse(a, 0x1p14);
      b = writer(id).collapse(b, 0x1p14);
      const Affine::Term& x = a.terms[0];
      const Affine::Term& y = b.terms[0];
      return Affine{.terms = {{graph_->map(op, {x.values, y.values}), x.magnitude * y.magnitude,
                               x.scale * y.scale}},
                    .error = a.error * b.bound() + b.error * (a.bound() + a.error)};
    }
    if (op != Op::add && op != Op::subtract) return {};
    if (op == Op::subtract) b = b.times(-1);
    if (a.is_clamped()) a = writer(id).collapse(a);
    if (b.is_clamped()) b = writer(id).collapse(b);
    a.terms.insert(a.terms.end(), b.terms.begin(), b.terms.end());
    a.error = a.error + b.error;
    return a.plus(b.offset);
  }

  Form of_view(NodeId id) {
    const Node& node = original_[id];
    auto [access, keep] = *node.as<node::View>();
    const Affine* x = form_of(node.operands[0]);
    const bool pads = !access.guards.empty();
    if (!x || keep || (pads && access.fill.as_double() != 0)) return {};
    Form form = (pads || x->terms.size() > 1 ? writer(node.operands[0]).collapse(*x) : *x)
                    .at(access.coordinates, node.shape);
    if (!form) return {};
    NodeId& integers = form->terms[0].values;
    access.fill = {(*graph_)[integers].dtype, 0};
    integers = graph_->view(integers, node.shape, access);
    return form;
  }

  Form of_pool(NodeId id) {
    const Node& node = original_[id];
    node::Reduce how = *node.as<node::Reduce>();
    const Affine* x = form_of(node.operands[0]);
    const bool sums = how.op == Op::add;
    const bool pads = !how.access.guards.empty();
    if (!x || (!sums && how.op != Op::max) || !is_static(how.extents)) return {};
    if (pads && how.access.fill.as_double() != (sums ? 0 : -HUGE_VAL)) return {};

    const auto count = static_cast<double>(sums ? element_count(how.extents) : 1);
    const double most = sums ? 0x1p29 / count : 0x1p27;
    const Affine::Term& first = x->terms[0];
    const bool is_direct = x->terms.size() == 1 && first.magnitude <= most &&
                           (sums ? !pads && !x->is_clamped() : first.scale.least() > 0);
    if (most < 0x1p8) return {};
    Form form = (is_direct ? *x : writer(node.operands[0]).collapse(*x, most))
                    .at(how.access.coordinates, node.shape);
    if (!form) return {};
    Affine::Term& term = form->terms[0];
    if (sums) term.values = graph_->convert(term.values, DType::i32);
    how.access.fill = Scalar::of((*graph_)[term.values].dtype, sums ? 0 : -term.magnitude);
    term.values = graph_->reduce(term.values, node.shape, how);
    term.magnitude *= count;
    form->offset = form->offset * count;
    form->error = form->error * count;
    return form;
  }

  Form of_concat(NodeId id) {
    const Node& node = original_[id];
    const int axis = node.as<node::Concat>()->axis;
    NodeIds parts;
    Dims lengths;
    std::vector<Coefficients> scales;
    std::vector<Coefficients> offsets;
    std::vector<Coefficients> errors;
    double magnitude = 0;
    // A concatenation is stored, so integers of one type go in as they are, and not as i32.
    const auto dtype_of = [&](NodeId part) {
      return (*graph_)[form_of(part)->terms[0].values].dtype;
    };
    const bool are_alike = std::ranges::all_of(node.operands, [&](NodeId part) {
      const Affine* x = form_of(part);
      return x && x->terms.size() == 1 && !x->is_clamped() && bits(dtype_of(part)) < 32 &&
             dtype_of(part) == dtype_of(node.operands[0]);
    });
    for (const NodeId operand : node.operands) {
      const Index& length = original_[operand].shape[axis];
      if (!form_of(operand) || !length.is_constant()) return {};
      const Affine part =
          are_alike ? *form_of(operand) : writer(operand).collapse(*form_of(operand));
      parts.push_back(part.terms[0].values);
      lengths.push_back(length.constant());
      scales.push_back(part.terms[0].scale);
      offsets.push_back(part.offset);
      errors.push_back(part.error);
      magnitude = std::max(magnitude, part.terms[0].magnitude);
    }
    return Affine{.terms = {{graph_->concat(parts, axis), magnitude,
                             Coefficients::join(scales, lengths, axis, node.rank())}},
                  .offset = Coefficients::join(offsets, lengths, axis, node.rank()),
                  .error = Coefficients::join(errors, lengths, axis, node.rank())};
  }

  const Graph& original_;
  std::vector<NodeIds> users_;
  std::vector<Range> ranges_;
  std::vector<bool> rounded_;
  NodeIds replaced_;
  std::map<NodeId, Affine> forms_;  // by node of the original; their terms are in the new graph
  Graph* graph_ = nullptr;
};

}  // namespace

Graph use_fixed_point(const Graph& graph) {
  return has_quantize(graph) ? simplify(rewrite(graph, Converter(graph))) : graph;
}

}  // namespace ingot
