#include "ir/graph.h"

#include <algorithm>

#include "ir/error.h"

namespace ingot {
namespace {

NodeIds joined(NodeIds first, const NodeIds& rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

/// A loaded value is clamped by the bound of a run-time length, but must not pass the length
/// itself.
void keep_inside(Access& access, const Node& data) {
  if (access.guards.empty()) access.fill = {data.dtype, 0};
  for (size_t i = 0; i < std::min(access.coordinates.size(), data.shape.size()); ++i) {
    Index& coordinate = access.coordinates[i];
    const Index last = data.shape[i] - 1;
    // Along an axis of at most one position, a loaded value is a constant.
    if (last.is_constant() || (!coordinate.uses(Variable::Kind::loaded) && last.high() > 0))
      continue;
    if (last.high() > 0) coordinate = min(coordinate, last);
    add_guard(access.guards, last);
  }
}

}  // namespace

Index counter(int depth, const Index& trips) {
  return Index(Variable{Variable::Kind::counter, depth, 0, trips.high() - 1});
}

Index Model::symbol(int number) const {
  const Symbol& range = symbols.at(number);
  return Index(Variable{Variable::Kind::symbol, number, range.low, range.high});
}

NodeIds Graph::ids() const {
  NodeIds result(nodes_.size());
  for (int i = 0; i < size(); ++i) result[i] = {i};
  return result;
}

NodeId Graph::add(Node node) {
  if (node.source.empty()) node.source = source;
  check(*this, node);
  nodes_.push_back(std::move(node));
  return {size() - 1};
}

NodeId Graph::input(std::string name, DType dtype, Shape shape) {
  const NodeId id =
      add({node::Input{static_cast<int>(inputs.size())}, {}, dtype, std::move(shape), name});
  inputs.push_back({std::move(name), id});
  return id;
}

void Graph::output(std::string name, NodeId value) { outputs.push_back({std::move(name), value}); }

NodeId Graph::constant(Tensor value) {
  const DType dtype = value.dtype;
  Shape shape = to_shape(value.shape);
  return add({node::Constant{std::move(value)}, {}, dtype, std::move(shape)});
}

NodeId Graph::splat(Scalar value, const Shape& shape) {
  if (is_static(shape)) return constant(Tensor::splat(value, bounds(shape)));
  return view(constant(Tensor::splat(value)), shape, {});
}

NodeId Graph::iota(DType dtype, Shape shape, Index value) {
  return add({node::Iota{std::move(value)}, {}, dtype, std::move(shape)});
}

NodeId Graph::view(NodeId operand, Shape shape, Access access) {
  return add({node::View{std::move(access)}, {operand}, (*this)[operand].dtype, std::move(shape)});
}

NodeId Graph::keep(NodeId operand) {
  const Node& kept = (*this)[operand];
  return add(
      {node::View{{axes(kept.shape)}, true}, {operand}, kept.dtype, kept.shape, kept.source});
}

NodeId Graph::map(Op op, NodeIds operands) {
  expect(!operands.empty(), "a map has operands");
  const Node& last = (*this)[operands.back()];
  const DType dtype = info(op).gives_boolean ? DType::boolean : last.dtype;
  return add({node::Map{op}, std::move(operands), dtype, last.shape});
}

NodeId Graph::convert(NodeId operand, DType dtype) {
  if ((*this)[operand].dtype == dtype) return operand;
  return add({node::Map{Op::convert}, {operand}, dtype, (*this)[operand].shape});
}

NodeId Graph::bitcast(NodeId operand, DType dtype) {
  if ((*this)[operand].dtype == dtype) return operand;
  return add({node::Map{Op::bitcast}, {operand}, dtype, (*this)[operand].shape});
}

NodeId Graph::reduce(NodeId operand, Shape shape, node::Reduce how) {
  const DType dtype =
      how.result == node::Reduce::Result::value ? (*this)[operand].dtype : DType::i64;
  return add({std::move(how), {operand}, dtype, std::move(shape)});
}

NodeId Graph::contract(NodeId left, NodeId right, DType accumulator, Shape shape,
                       node::Contract how) {
  return add({std::move(how), {left, right}, accumulator, std::move(shape)});
}

NodeId Graph::concat(NodeIds operands, int axis) {
  if (operands.empty()) fail("there is nothing to concatenate");
  const Node& first = (*this)[operands[0]];
  Shape shape = first.shape;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Node& part = (*this)[operands[i]];
    if (axis < 0 || axis >= part.rank()) {
      fail("cannot concatenate shape {} along axis {}", to_string(part.shape), axis);
    }
    if (i > 0) shape[axis] = shape[axis] + part.shape[axis];
  }
  return add({node::Concat{axis}, std::move(operands), first.dtype, std::move(shape)});
}

NodeId Graph::gather(NodeId data, const NodeIds& indices, Shape shape, Access access) {
  keep_inside(access, (*this)[data]);
  return add({node::Gather{std::move(access)}, joined({data}, indices), (*this)[data].dtype,
              std::move(shape)});
}

NodeId Graph::scatter(NodeId data, NodeId updates, const NodeIds& indices, node::Scatter how) {
  const Node& base = (*this)[data];
  keep_inside(how.access, base);
  return add({std::move(how), joined({data, updates}, indices), base.dtype, base.shape});
}

NodeId Graph::scan(NodeId operand, Op op, int axis) {
  return add({node::Scan{op, axis}, {operand}, (*this)[operand].dtype, (*this)[operand].shape});
}

NodeId Graph::sort(NodeId operand, int axis, bool descending, const Index& count) {
  Shape shape = (*this)[operand].shape;
  if (axis >= 0 && axis < std::ssize(shape)) shape[axis] = count;
  return add({node::Sort{axis, descending}, {operand}, DType::i64, std::move(shape)});
}

NodeIds Graph::loop(NodeIds operands, node::Loop how) {
  const int carried = how.carried;
  const NodeId region = add({std::move(how), std::move(operands), DType::boolean, {}});
  NodeIds results;
  for (int i = 0; i < carried; ++i) {
    const Node& initial = (*this)[(*this)[region].operands[i]];
    results.push_back(add({node::Result{i}, {region}, initial.dtype, initial.shape}));
  }
  return results;
}

}  // namespace ingot
