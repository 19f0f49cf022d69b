#include "ir/evaluate.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ir/attention.h"
#include "ir/elements.h"
#include "ir/error.h"
#include "ir/evaluate_reductions.h"
#include "ir/expressions.h"
#include "ir/quantization.h"
#include "ir/walk.h"

namespace ingot {
namespace {

using Tensors = std::vector<Tensor>;

Index::Substitution values_of(const Bindings& bindings) {
  return [&bindings](const Variable& variable) -> std::optional<Index> {
    if (variable.is_defined()) return bindings.defined.at(variable.id);
    const bool is_symbol = variable.kind == Variable::Kind::symbol;
    if (!is_symbol && variable.kind != Variable::Kind::counter) return std::nullopt;
    const std::vector<int64_t>& values = is_symbol ? bindings.symbols : bindings.counters;
    expect(variable.id < std::ssize(values), "every symbol and counter has a value");
    return values[variable.id];
  };
}

int64_t current(const Index& extent, const Bindings& bindings) {
  return std::max<int64_t>(extent.substitute(values_of(bindings)).constant(), 0);
}

Dims current(const Shape& shape, const Bindings& bindings) {
  Dims dims;
  for (const Index& extent : shape) dims.push_back(current(extent, bindings));
  return dims;
}

Tensor iota(DType dtype, const Dims& shape, const Index& value) {
  Dims stored(shape.size(), 1);
  for (const Variable& variable : value.variables()) stored.at(variable.id) = shape[variable.id];
  TensorBuffer buffer(DType::i64, stored);
  int64_t* out = buffer.as<int64_t>().data();
  for (Walk walk(stored, value); walk.next();) {
    for (int64_t i = 0; i < walk.length(); ++i) *out++ = walk.base() + walk.offsets()[i];
  }
  return broadcast(convert(buffer.tensor(), dtype), shape);
}

Tensor map(Op op, DType dtype, const Dims& shape, std::span<const Tensor> operands) {
  if (op == Op::convert) return convert(operands[0], dtype);
  Dims stored = shape;
  for (size_t k = 0; k < shape.size(); ++k) {
    const auto repeats = [&](const Tensor& operand) { return operand.strides[k] == 0; };
    if (std::ranges::all_of(operands, repeats)) stored[k] = 1;
  }
  std::vector<Reader> readers;
  for (Tensor operand : operands) {
    operand.shape = stored;
    readers.emplace_back(operand);
  }
  constexpr int64_t chunk = 2048;
  TensorBuffer result(dtype, stored);
  std::vector<const std::byte*> in(readers.size());
  for (int64_t done = 0, size = element_count(stored); done < size; done += chunk) {
    const int64_t count = std::min(chunk, size - done);
    for (size_t k = 0; k < in.size(); ++k) in[k] = readers[k].read(count);
    compute_elements(op, operands.back().dtype, in, dtype, result.data() + (done * bytes(dtype)),
                     count);
  }
  return broadcast(result.tensor(), shape);
}

Tensor concat(DType dtype, const Dims& shape, std::span<const Tensor> operands, int axis) {
  TensorBuffer result(dtype, shape);
  const int64_t rows = element_count(std::span(shape).first(axis));
  const int64_t row_bytes = result.tensor().byte_size() / rows;
  std::byte* start = result.data();
  for (const Tensor& operand : operands) {
    Reader reader(operand);
    const int64_t length = operand.size() / rows;
    for (int64_t row = 0; row < rows; ++row) reader.read(start + (row * row_bytes), length);
    start += length * bytes(dtype);
  }
  return result.tensor();
}

Tensor gather(const Dims& shape, std::span<const Tensor> operands, const Access& access) {
  TensorBuffer result(operands[0].dtype, shape);
  Reader(operands[0], shape, access, operands.subspan(1)).read(result.data(), element_count(shape));
  return result.tensor();
}

Tensor scatter(std::span<const Tensor> operands, const Access& access, std::optional<Op> combine) {
  const DType dtype = operands[0].dtype;
  if (combine == Op::add && is_float(dtype) && dtype != DType::f64) {
    // As with every other sum, only the result is rounded.
    Tensors wide(operands.begin(), operands.end());
    for (Tensor& values : std::span(wide).first(2)) values = convert(values, DType::f64);
    return convert(scatter(wide, access, combine), dtype);
  }
  const int64_t size = bytes(dtype);
  TensorBuffer result(dtype, operands[0].shape);
  Reader(operands[0]).read(result.data(), operands[0].size());
  Reader updates(operands[1]);
  Walk walk(operands[1].shape, address(access, result.tensor().strides), access.guards,
            operands.subspan(2));
  while (walk.next()) {
    const std::byte* update = updates.read(walk.length());
    for (int64_t i = 0; i < walk.length(); ++i, update += size) {
      if (walk.mask() != nullptr && walk.mask()[i] == 0) continue;
      std::byte* element = result.data() + ((walk.base() + walk.offsets()[i]) * size);
      if (combine) {
        compute_elements(*combine, dtype, std::array<const std::byte*, 2>{element, update}, dtype,
                         element, 1);
      } else {
        std::memcpy(element, update, size);
      }
    }
  }
  return result.tensor();
}

/// A node that is defined by what it expands to.
Tensor by_expansion(Node node, std::span<const Tensor> operands, const Bindings& bindings) {
  Graph graph;
  node.shape = to_shape(current(node.shape, bindings));
  for (size_t i = 0; i < operands.size(); ++i) node.operands[i] = graph.constant(operands[i]);
  auto* attention = std::get_if<node::Attention>(&node.kind);
  if (attention) {
    attention->extents = to_shape(current(attention->extents, bindings));
    for (Access& access : attention->accesses) access = access.substitute(values_of(bindings));
  }
  graph.output("result", attention ? add_expanded(graph, node) : add_arithmetic(graph, node));
  return evaluate(graph, {})[0];
}

/// The carried values after the last trip.
Tensors run_loop(const node::Loop& loop, Tensors values, Bindings bindings) {
  const int64_t trips = current(loop.trips, bindings);
  bindings.counters.resize(loop.depth + 1);
  for (int64_t trip = 0; trip < trips; ++trip) {
    if (loop.conditional && values[0].at(0).bits == 0) break;
    bindings.counters[loop.depth] = trip;
    Tensors next = evaluate(*loop.body, values, bindings);
    std::move(next.begin(), next.begin() + loop.carried, values.begin());
  }
  values.resize(loop.carried);
  return values;
}

/// For each node, the last one that reads it: none if it is dead, and one past the end for outputs.
NodeIds last_readers(const Graph& graph) {
  NodeIds readers(graph.size());
  for (const Port& output : graph.outputs) readers[output.node.number] = {graph.size()};
  const std::vector<NodeIds> dependencies = dependencies_of(graph);
  for (NodeId id{graph.size() - 1}; id; --id.number) {
    if (!readers[id.number]) continue;
    for (const NodeId operand : dependencies[id.number]) {
      if (!readers[operand.number]) readers[operand.number] = id;
    }
  }
  return readers;
}

void check_inputs(const Graph& graph, std::span<const Tensor> inputs, const Bindings& bindings) {
  expect(inputs.size() == graph.inputs.size(), "every input has a value");
  for (size_t k = 0; k < inputs.size(); ++k) {
    const Node& node = graph[graph.inputs[k].node];
    const Dims shape = current(node.shape, bindings);
    if (inputs[k].dtype != node.dtype || inputs[k].shape != shape) {
      fail("input '{}' must be {} {}, but is {} {}", graph.inputs[k].name, to_string(node.dtype),
           to_string(to_shape(shape)), to_string(inputs[k].dtype),
           to_string(to_shape(inputs[k].shape)));
    }
  }
}

}  // namespace

Tensor evaluate(const Node& node, std::span<const Tensor> operands, const Bindings& bindings) {
  if (const auto* constant = node.as<node::Constant>()) return constant->value;
  if (node.is<node::Check>()) return operands[0];
  if (const auto* define = node.as<node::Define>()) {
    const int64_t value =
        std::clamp(operands[0].to_integers()[0], define->symbol.low, define->symbol.high);
    return Tensor::splat(Scalar::of_integer(DType::i32, value));
  }
  const Dims shape = current(node.shape, bindings);
  if (element_count(shape) == 0) return TensorBuffer(node.dtype, shape).tensor();
  const Index::Substitution values = values_of(bindings);

  if (const auto* how = node.as<node::Iota>()) {
    return iota(node.dtype, shape, how->value.substitute(values));
  }
  if (const auto* how = node.as<node::View>()) {
    return view(operands[0], shape, how->access.substitute(values));
  }
  if (const auto* how = node.as<node::Map>()) return map(how->op, node.dtype, shape, operands);
  if (const auto* how = node.as<node::Reduce>()) {
    return evaluate_reduce(operands[0], shape, current(how->extents, bindings),
                           {how->op, how->access.substitute(values), how->extents, how->result});
  }
  if (const auto* how = node.as<node::Contract>()) {
    return evaluate_contract(
        operands[0], operands[1], node.dtype, shape, current(how->extents, bindings),
        {how->left.substitute(values), how->right.substitute(values), how->extents});
  }
  if (node.is<node::Attention>() || blocks_of(node)) return by_expansion(node, operands, bindings);
  if (const auto* how = node.as<node::Concat>()) {
    return concat(node.dtype, shape, operands, how->axis);
  }
  if (const auto* how = node.as<node::Gather>()) {
    return gather(shape, operands, how->access.substitute(values));
  }
  if (const auto* how = node.as<node::Scatter>()) {
    return scatter(operands, how->access.substitute(values), how->combine);
  }
  if (const auto* how = node.as<node::Scan>()) return evaluate_scan(operands[0], *how);
  if (const auto* how = node.as<node::Sort>()) return evaluate_sort(operands[0], shape, *how);
  bug("node '{}' has no value apart from its graph", node.source);
}

std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs,
                             const Bindings& given) {
  Bindings bindings = given;
  check_inputs(graph, inputs, bindings);
  const NodeIds readers = last_readers(graph);
  std::vector<Tensors> values(graph.size());  // a loop has several
  for (const NodeId id : graph.ids()) {
    if (!readers[id.number]) continue;
    const Node& node = graph[id];
    Tensors& value = values[id.number];
    if (const auto* input = node.as<node::Input>()) {
      value = {inputs[input->port]};
    } else if (const auto* result = node.as<node::Result>()) {
      value = {values[node.operands[0].number].at(result->carried)};
    } else {
      Tensors operands;
      for (const NodeId operand : node.operands) operands.push_back(values[operand.number].at(0));
      const auto* loop = node.as<node::Loop>();
      value = loop != nullptr ? run_loop(*loop, std::move(operands), bindings)
                              : Tensors{evaluate(node, operands, bindings)};
    }
    if (const auto* define = node.as<node::Define>())
      bindings.defined[define->symbol.id] = value[0].at(0).as_integer();
    for (const NodeId operand : node.operands) {
      if (readers[operand.number] == id) values[operand.number].clear();
    }
  }
  Tensors outputs;
  for (const Port& output : graph.outputs) outputs.push_back(values[output.node.number].at(0));
  return outputs;
}

}  // namespace ingot
