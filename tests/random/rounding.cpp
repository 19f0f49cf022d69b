#include "tests/random/rounding.h"

#include <algorithm>
#include <cmath>

#include "ir/error.h"

namespace ingot::testing {
namespace {

using Estimates = std::vector<Estimate>;

/// Of the terms' magnitudes, for a sum in f32: what about 300 additions in a row may lose.
constexpr double sum_error = 1e-5;

template <class Function>
Tensor zip(const Tensor& left, const Tensor& right, Function function) {
  std::vector<double> values = left.to_doubles();
  std::ranges::transform(values, right.to_doubles(), values.begin(), function);
  return Tensor::of(DType::f64, left.shape, values);
}

bool is_exact(const Estimate& operand) { return operand.error.as_splat() == Scalar{DType::f64}; }

bool jumps(Op op) {
  return op == Op::floor || op == Op::ceil || op == Op::round || op == Op::trunc ||
         op == Op::bitcast;
}

/// The same node on doubles, which reads zero outside its operands.
Node on_doubles(Node node) {
  node.dtype = DType::f64;
  std::visit(
      [](auto& kind) {
        if constexpr (requires { kind.access; }) kind.access.fill = {DType::f64};
        if constexpr (requires { kind.left; }) kind.left.fill = kind.right.fill = {DType::f64};
      },
      node.kind);
  return node;
}

/// Works out one node's error. A spread is an error in the form that adds: itself, or its square.
class NodeAnalysis {
 public:
  NodeAnalysis(const Node& node, const Estimates& operands, const Bindings& bindings,
               const Rounding& rounding)
      : node_(on_doubles(node)), operands_(operands), bindings_(bindings), rounding_(rounding) {}

  Tensor error_of(const Tensor& value) const {
    const auto* scatter = node_.as<node::Scatter>();
    const bool only_moves = node_.is<node::View>() || node_.is<node::Concat>() ||
                            node_.is<node::Gather>() || (scatter != nullptr && !scatter->combine);
    return zip(value, inherited_spread(), [&](double result, double inherited) -> double {
      if (!std::isfinite(result)) return 0;
      if (std::isnan(inherited)) return INFINITY;
      const bool rounds = result != 0 && !only_moves;
      const double own = rounds ? (rounding_.unit * std::abs(result)) + rounding_.underflow : 0;
      return rounding_.independent ? std::sqrt(inherited + (own * own)) : inherited + own;
    });
  }

 private:
  double spread(double error) const {
    return rounding_.independent ? error * error : std::abs(error);
  }

  /// Of an operand's error, and of a share of its magnitude.
  Tensor spread(const Estimate& operand, double share) const {
    return zip(operand.value, operand.error, [&](double value, double error) {
      return spread(error) + (share > 0 ? spread(share * value) : 0);
    });
  }

  Tensor apply(const std::vector<Tensor>& operands) const {
    return evaluate(node_, operands, bindings_);
  }

  Tensor inherited_spread() const {
    if (const auto* map = node_.as<node::Map>()) return through_map(map->op);
    if (node_.is<node::Contract>()) return through_contraction();
    if (const auto* reduce = node_.as<node::Reduce>()) return through_combination(reduce->op);
    if (const auto* scan = node_.as<node::Scan>()) return through_combination(scan->op);
    std::vector<Tensor> moved;  // integers among these are indices
    for (const Estimate& operand : operands_) {
      moved.push_back(is_float(operand.value.dtype) ? spread(operand, 0) : operand.value);
    }
    return apply(moved);
  }

  /// How far the result moves when each operand in turn is as wrong as it may be.
  Tensor through_map(Op op) const {
    Tensor total = Estimate::exact(operands_[0].value).error;
    if (jumps(op) || std::ranges::all_of(operands_, is_exact)) return total;
    std::vector<Tensor> values;
    for (const auto& [value, error] : operands_) {
      values.push_back(is_float(value.dtype) ? convert(value, DType::f64) : value);
    }
    const Tensor centre = apply(values);
    for (size_t k = 0; k < values.size(); ++k) {
      if (is_exact(operands_[k])) continue;
      const auto shift = [&](auto direction) {
        std::vector<Tensor> shifted = values;
        shifted[k] = zip(values[k], operands_[k].error, direction);
        return zip(apply(shifted), centre, [&](double moved, double result) -> double {
          return std::isnan(moved) ? INFINITY : spread(moved - result);
        });
      };
      const Tensor worse = zip(shift(std::plus()), shift(std::minus()), std::ranges::max);
      total = zip(total, worse, std::plus());
    }
    return total;
  }

  /// The greatest of some values is no more wrong than the most wrong of them.
  Tensor through_combination(Op op) const {
    expect(op != Op::multiply, "the random graphs have no running products");
    if (op == Op::add) return apply({spread(operands_[0], sum_error)});
    Node greatest = node_;
    if (auto* reduce = std::get_if<node::Reduce>(&greatest.kind)) reduce->op = Op::max;
    if (auto* scan = std::get_if<node::Scan>(&greatest.kind)) scan->op = Op::max;
    return evaluate(greatest, std::vector{spread(operands_[0], 0)}, bindings_);
  }

  Tensor through_contraction() const {
    const Estimate &left = operands_[0], &right = operands_[1];
    const double share = std::max(sum_error, 2 * rounding_.unit);
    Tensor by_left = apply({spread(left, share), spread(right, 1)});
    if (is_exact(right)) return by_left;
    return zip(by_left, apply({spread(left, 1), spread(right, 0)}), std::plus());
  }

  Node node_;
  const Estimates& operands_;
  const Bindings& bindings_;
  const Rounding& rounding_;
};

Estimate estimate_node(const Node& node, const Estimates& operands, const Bindings& bindings,
                       const Rounding& rounding) {
  std::vector<Tensor> values;
  for (const Estimate& operand : operands) values.push_back(operand.value);
  const Tensor value = evaluate(node, values, bindings);
  if (!is_float(node.dtype) || operands.empty()) return Estimate::exact(value);
  return {value, NodeAnalysis(node, operands, bindings, rounding).error_of(value)};
}

Estimates estimate_loop(const node::Loop& loop, Estimates values, Bindings bindings,
                        const Rounding& rounding) {
  const int64_t trips = loop.trips.evaluate([&](const Variable& variable) {
    if (variable.is_defined()) return bindings.defined.at(variable.id);
    const bool is_symbol = variable.kind == Variable::Kind::symbol;
    return (is_symbol ? bindings.symbols : bindings.counters).at(variable.id);
  });
  bindings.counters.resize(loop.depth + 1);
  for (int64_t trip = 0; trip < trips; ++trip) {
    if (loop.conditional && values[0].value.at(0).bits == 0) break;
    bindings.counters[loop.depth] = trip;
    std::copy_n(estimate(*loop.body, values, bindings, rounding).begin(), loop.carried,
                values.begin());
  }
  return values;
}

}  // namespace

Estimate Estimate::exact(const Tensor& value) {
  return {value, Tensor::splat({DType::f64}, value.shape)};
}

Estimates estimate(const Graph& graph, const Estimates& inputs, const Bindings& given,
                   const Rounding& rounding) {
  Bindings bindings = given;
  std::vector<Estimates> results;  // a loop has several
  for (const NodeId id : graph.ids()) {
    const Node& node = graph[id];
    Estimates operands;
    for (const NodeId operand : node.operands) operands.push_back(results[operand.number].at(0));
    if (const auto* input = node.as<node::Input>()) {
      results.push_back({inputs[input->port]});
    } else if (const auto* result = node.as<node::Result>()) {
      results.push_back({results[node.operands[0].number].at(result->carried)});
    } else if (const auto* loop = node.as<node::Loop>()) {
      results.push_back(estimate_loop(*loop, operands, bindings, rounding));
    } else {
      results.push_back({estimate_node(node, operands, bindings, rounding)});
    }
    if (const auto* define = node.as<node::Define>())
      bindings.defined[define->symbol.id] = results.back()[0].value.at(0).as_integer();
  }
  Estimates outputs;
  for (const Port& output : graph.outputs) outputs.push_back(results[output.node.number].at(0));
  return outputs;
}

}  // namespace ingot::testing
