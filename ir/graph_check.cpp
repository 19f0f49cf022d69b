#include <algorithm>
#include <set>

#include "ir/error.h"
#include "ir/expressions.h"
#include "ir/graph.h"

namespace ingot {
namespace {

/// Checks one node, by an overload for each kind.
class Checker {
 public:
  Checker(const Graph& graph, const Node& node) : graph_(graph), node_(node) {}

  void operator()(const node::Input&) const { has_operands(0); }

  void operator()(const node::Constant& constant) const {
    has_operands(0);
    expect(constant.value.dtype == node_.dtype && to_shape(constant.value.shape) == node_.shape,
           "a constant has its tensor's type");
  }

  void operator()(const node::Iota& iota) const {
    has_operands(0);
    uses_only(iota.value, node_.shape, 0);
  }

  void operator()(const node::View& view) const {
    has_operands(1);
    same_dtype(operand(0), node_);
    fits(view.access, operand(0), node_.shape);
  }

  void operator()(const node::Map& map) const {
    const OpInfo& op = info(map.op);
    has_operands(op.arity);
    const Node& last = operand(op.arity - 1);
    for (int i = 0; i < op.arity; ++i) {
      same_shape(operand(i), node_);
      if (map.op != Op::select || i > 0) {
        same_dtype(operand(i), last);
      } else if (operand(0).dtype != DType::boolean) {
        fail("a condition must be bool, not {}", to_string(operand(0).dtype));
      }
    }
    takes(map.op, last.dtype);
    if (map.op == Op::bitcast) {
      if (bytes(last.dtype) == bytes(node_.dtype)) return;
      fail("cannot reinterpret {} as {}", to_string(last.dtype), to_string(node_.dtype));
    }
    expect(map.op == Op::convert || node_.dtype == (op.gives_boolean ? DType::boolean : last.dtype),
           "a map has its operation's result type");
  }

  void operator()(const node::Reduce& reduce) const {
    has_operands(1);
    fits(reduce.access, operand(0), domain(reduce.extents));
    takes(reduce.op, operand(0).dtype);
    if (reduce.result == node::Reduce::Result::value) return same_dtype(operand(0), node_);
    expect(node_.dtype == DType::i64 && (reduce.op == Op::min || reduce.op == Op::max),
           "a position is the i64 result of a minimum or maximum");
  }

  void operator()(const node::Contract& contract) const {
    has_operands(2);
    fits(contract.left, operand(0), domain(contract.extents));
    fits(contract.right, operand(1), domain(contract.extents));
    takes(Op::multiply, node_.dtype);
  }

  void operator()(const node::Concat& concat) const {
    has_axis(concat.axis);
    Index total;
    for (const NodeId id : node_.operands) {
      const Node& part = graph_[id];
      same_dtype(part, node_);
      Shape shape = part.shape;
      if (part.rank() == node_.rank()) shape[concat.axis] = node_.shape[concat.axis];
      if (shape != node_.shape) {
        fail("cannot concatenate shapes {} and {} along axis {}", to_string(operand(0).shape),
             to_string(part.shape), concat.axis);
      }
      total = total + part.shape[concat.axis];
    }
    expect(total == node_.shape[concat.axis], "a concatenation is as long as its parts");
  }

  void operator()(const node::Gather& gather) const {
    same_dtype(operand(0), node_);
    fits(gather.access, operand(0), node_.shape, count_indices(1, node_));
  }

  void operator()(const node::Scatter& scatter) const {
    same_dtype(operand(0), node_);
    same_shape(operand(0), node_);
    same_dtype(operand(0), operand(1));
    const Access target{scatter.access.coordinates, scatter.access.guards, {node_.dtype}};
    fits(target, node_, operand(1).shape, count_indices(2, operand(1)));
    if (scatter.combine) takes(*scatter.combine, node_.dtype);
  }

  void operator()(const node::Scan& scan) const {
    has_operands(1);
    has_axis(scan.axis);
    same_dtype(operand(0), node_);
    same_shape(operand(0), node_);
    takes(scan.op, node_.dtype);
  }

  void operator()(const node::Attention& attention) const {
    has_operands(attention.accesses.size());
    const size_t range = attention.accesses.size() - attention.key_range();
    expect(attention.extents.size() == 2 && node_.dtype == DType::f32 && (range == 0 || range == 3),
           "attention has keys, features, an f32 result and at most one key range");
    for (size_t i = 0; i < attention.accesses.size(); ++i)
      fits(attention.accesses[i], operand(i), domain(attention.extents));
  }

  void operator()(const node::Dequantize& dequantize) const {
    has_parameters(dequantize.blocks, node::Dequantize::minima);
    takes(Op::multiply, node_.dtype);
  }

  void operator()(const node::Quantize& quantize) const {
    has_parameters(quantize.blocks, node::Dequantize::zero_points);
    takes(Op::divide, operand(0).dtype);
    expect(is_integer(node_.dtype) && !is_storage_only(node_.dtype), "quantized values are whole");
  }

  void operator()(const node::Check&) const {
    has_operands(3);
    if (!is_integer(node_.dtype)) fail("indices must be integers, not {}", to_string(node_.dtype));
    for (size_t i = 0; i < 3; ++i) {
      same_shape(operand(i), node_);
      same_dtype(operand(i), node_);
    }
  }

  void operator()(const node::Define& define) const {
    has_operands(1);
    expect(is_integer(operand(0).dtype) && operand(0).shape.empty() && node_.shape.empty() &&
               node_.dtype == DType::i32,
           "a symbol is defined by an integer scalar");
    const Variable& symbol = define.symbol;
    expect(symbol.is_defined() && symbol.low >= INT32_MIN && symbol.high <= INT32_MAX,
           "a defined symbol has a number of its own, and fits an i32");
  }

  void operator()(const node::Sort& sort) const {
    has_operands(1);
    has_axis(sort.axis);
    takes(Op::less, operand(0).dtype);
    const Index& length = operand(0).shape[sort.axis];
    if (node_.shape[sort.axis].high() > length.high()) {
      fail("cannot take {} of {} elements", to_string(node_.shape[sort.axis]), to_string(length));
    }
  }

  void operator()(const node::Loop& loop) const {
    const Graph& body = *loop.body;
    has_operands(body.inputs.size());
    expect(std::ssize(body.outputs) == loop.carried && loop.carried <= std::ssize(body.inputs),
           "a loop's body has an input and an output for each carried value");
    for (size_t i = 0; i < body.inputs.size(); ++i) {
      same_dtype(operand(i), body[body.inputs[i].node]);
      same_shape(operand(i), body[body.inputs[i].node]);
    }
    for (int i = 0; i < loop.carried; ++i) {
      same_dtype(operand(i), body[body.outputs[i].node]);
      same_shape(operand(i), body[body.outputs[i].node]);
    }
    expect(!loop.conditional || (loop.carried > 0 && operand(0).dtype == DType::boolean &&
                                 element_count(operand(0).shape) == 1),
           "a conditional loop carries its condition first");
  }

  void operator()(const node::Result& result) const {
    has_operands(1);
    const auto* loop = operand(0).as<node::Loop>();
    expect(loop && result.carried < loop->carried, "a result reads what a loop carries");
    same_dtype(graph_[operand(0).operands[result.carried]], node_);
  }

 private:
  const Node& operand(size_t i) const {
    expect(i < node_.operands.size(), "a node has all its operands");
    return graph_[node_.operands[i]];
  }

  void has_operands(size_t count) const {
    if (node_.operands.size() == count) return;
    fail("{} operands are needed, not {}", count, node_.operands.size());
  }

  void has_axis(int axis) const {
    if (axis < 0 || axis >= node_.rank())
      fail("shape {} has no axis {}", to_string(node_.shape), axis);
  }

  void has_parameters(const Dims& blocks, size_t last) const {
    expect(node_.operands.size() > node::Dequantize::scales && node_.operands.size() <= last + 1 &&
               blocks.size() == node_.shape.size(),
           "quantized values have scales, and a block size for each axis");
    same_shape(operand(0), node_);
    for (size_t i = 1; i < node_.operands.size(); ++i) {
      const Shape& shape = operand(i).shape;
      bool fits = shape.size() == blocks.size();
      for (size_t k = 0; fits && k < shape.size(); ++k)
        fits = shape[k] == 1 || shape[k] == ceil_div(node_.shape[k], blocks[k]);
      if (fits) continue;
      fail("scales or zero points of shape {} do not fit shape {} in blocks of {}",
           to_string(shape), to_string(node_.shape), to_string(to_shape(blocks)));
    }
  }

  static void takes(Op op, DType dtype) {
    if (!accepts(op, dtype)) fail("'{}' is not defined for {}", info(op).name, to_string(dtype));
  }

  static void same_dtype(const Node& a, const Node& b) {
    if (a.dtype != b.dtype)
      fail("dtype mismatch: {} and {}", to_string(a.dtype), to_string(b.dtype));
  }

  static void same_shape(const Node& a, const Node& b) {
    if (a.shape != b.shape)
      fail("shape mismatch: {} and {}", to_string(a.shape), to_string(b.shape));
  }

  Shape domain(const Shape& extents) const {
    Shape all = node_.shape;
    all.insert(all.end(), extents.begin(), extents.end());
    return all;
  }

  int count_indices(size_t first, const Node& like) const {
    for (size_t i = first; i < node_.operands.size(); ++i) {
      same_shape(operand(i), like);
      if (is_integer(operand(i).dtype)) continue;
      fail("indices must be integers, not {}", to_string(operand(i).dtype));
    }
    return static_cast<int>(node_.operands.size() - first);
  }

  static void uses_only(const Index& index, const Shape& domain, int loaded_values) {
    for (const Variable& v : index.variables()) {
      if (v.kind == Variable::Kind::axis) {
        expect(v.id < std::ssize(domain) && v.low == 0 && v.high >= domain[v.id].high() - 1,
               "an axis variable covers an axis of its node");
      } else if (v.kind == Variable::Kind::loaded) {
        expect(v.id < loaded_values, "a loaded value has an index operand");
      } else {
        expect(v.kind == Variable::Kind::symbol || v.kind == Variable::Kind::counter,
               "a graph holds no kernel variables");
      }
    }
  }

  static void fits(const Access& access, const Node& source, const Shape& domain, int loaded = 0) {
    expect(access.coordinates.size() == source.shape.size(), "an access names every axis");
    expect(access.guards.empty() || access.fill.dtype == source.dtype,
           "a fill has its operand's dtype");
    for (const Index& index : access.coordinates) uses_only(index, domain, loaded);
    for (const Index& guard : access.guards) uses_only(guard, domain, loaded);
  }

  const Graph& graph_;
  const Node& node_;
};

/// `known` has the symbols that the graphs around this one have defined so far.
void verify_symbols(const Graph& graph, std::set<int> known) {
  for (const NodeId id : graph.ids()) {
    const Node& node = graph[id];
    for (const int symbol : defined_symbols(node)) {
      if (!known.contains(symbol))
        bug("node %{} ('{}') uses s{} before its definition", id.number, node.source, symbol);
    }
    if (const auto* define = node.as<node::Define>())
      expect(known.insert(define->symbol.id).second, "a symbol is defined once");
    if (const auto* loop = node.as<node::Loop>()) verify_symbols(*loop->body, known);
  }
}

void verify_nodes(const Graph& graph) {
  for (const NodeId id : graph.ids()) {
    const Node& node = graph[id];
    try {
      check(graph, node);
    } catch (const Error& error) {
      bug("node %{} ('{}'): {}", id.number, node.source, error.what());
    }
    if (const auto* loop = node.as<node::Loop>()) verify_nodes(*loop->body);
  }
  for (int i = 0; i < std::ssize(graph.inputs); ++i) {
    const auto* input = graph[graph.inputs[i].node].as<node::Input>();
    expect(input && input->port == i, "each input port has its node");
  }
  for (const Port& port : graph.outputs) {
    expect(!graph[port.node].is<node::Loop>(), "an output has a value");
  }
  for (const State& state : graph.states) {
    const Node& before = graph[graph.inputs.at(state.input).node];
    const Node& after = graph[graph.outputs.at(state.output).node];
    expect(before.dtype == after.dtype && before.shape == after.shape, "a state keeps its type");
  }
}

}  // namespace

void check(const Graph& graph, const Node& node) {
  for (const NodeId operand : node.operands) {
    expect(operand && operand.number < graph.size(), "operands come before their users");
  }
  for (const Index& extent : node.shape) {
    if (extent.high() < 0) fail("shape {} has a negative extent", to_string(node.shape));
  }
  element_count(node.shape);  // refuses sizes that overflow
  std::visit(Checker(graph, node), node.kind);
}

void verify(const Graph& graph) {
  verify_nodes(graph);
  verify_symbols(graph, {});
}

}  // namespace ingot
