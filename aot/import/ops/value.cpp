#include "aot/import/ops/value.h"

#include <algorithm>

#include "aot/import/ops/conform.h"
#include "aot/import/ops/lengths.h"
#include "ir/complexity.h"
#include "ir/expressions.h"

namespace ingot::ops {
namespace {

bool has_no_elements(const Shape& shape) {
  return std::ranges::any_of(shape, [](const Index& extent) { return extent.high() <= 0; });
}

Value no_elements(Graph& graph, DType dtype, const Shape& shape) {
  return full(graph, Scalar{dtype, 0}, shape);
}

}  // namespace

Graph& Value::graph() const {
  if (!graph_) fail("a required input is missing");
  return *graph_;
}

int Value::axis(int64_t number) const { return normalize_axis(number, rank()); }
int64_t Value::size(int64_t number) const { return fixed(extent(number)); }
bool Value::is_empty() const { return has_no_elements(graph()[id_].shape); }

int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

int64_t fixed(const Index& extent) {
  if (extent.is_constant()) return extent.constant();
  if (!defined_symbols(Indices{extent}).empty())
    fail("a length must be fixed here, but the data decides it");
  fail("a length that must be fixed here varies from {} to {}\n  give it one size with --dim",
       extent.low(), extent.high());
}

Index product(const Index& a, const Index& b) {
  int64_t largest = 0;
  if (__builtin_mul_overflow(a.high(), b.high(), &largest)) fail("a size overflows 64 bits");
  return a * b;
}

Index product(std::span<const Index> extents) {
  Index result = 1;
  for (const Index& extent : extents) result = product(result, extent);
  return result;
}

void require_rank(Value value, int rank, const char* what) {
  if (value.rank() != rank) {
    fail("{} must have rank {}, but has shape {}", what, rank, to_string(value.shape()));
  }
}

Value constant(Graph& graph, Tensor tensor) { return {graph, graph.constant(std::move(tensor))}; }

Value full(Graph& graph, Scalar value, const Shape& shape) {
  return {graph, graph.splat(value, shape)};
}

Value full(Graph& graph, DType dtype, double value, const Shape& shape) {
  return full(graph, value == 0 ? Scalar{dtype, 0} : Scalar::of(dtype, value), shape);
}

Value iota(Graph& graph, DType dtype, const Shape& shape, const Index& index) {
  if (has_no_elements(shape)) return no_elements(graph, dtype, shape);
  if (index.is_constant()) return full(graph, Scalar::of_integer(dtype, index.constant()), shape);
  return {graph, graph.iota(dtype, shape, index)};
}

Value arange(Graph& graph, DType dtype, const Index& extent) {
  return iota(graph, dtype, {extent}, axis(0, extent));
}

Value view(Value operand, const Shape& shape, Access access) {
  Graph& graph = operand.graph();
  if (has_no_elements(shape)) return no_elements(graph, operand.dtype(), shape);
  if (std::ranges::any_of(shape, is_intractable_length)) {
    fail("a variable length is cut and joined too often to follow\n  give it one size with --dim");
  }
  if (operand.is_empty()) {
    if (access.guards.empty()) fail("an empty tensor has no element to read");
    return full(graph, access.fill, shape);
  }
  if (access.is_identity(shape, operand.shape())) return operand;
  return {graph, graph.view(operand.id(), shape, std::move(access))};
}

Value view(Value operand, const Shape& shape, Indices coordinates) {
  return view(operand, shape, Access{std::move(coordinates)});
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    Index& extent = result[result.size() - shorter.size() + i];
    if (extent == 1) {
      extent = shorter[i];
    } else if (shorter[i] != 1 && !always_equal(shorter[i], extent)) {
      fail("shapes {} and {} do not broadcast{}", to_string(a), to_string(b),
           extent.is_constant() && shorter[i].is_constant() ? ""
                                                            : " at every length that --dim allows");
    }
  }
  return result;
}

Indices broadcast_coordinates(const Shape& operand, std::span<const Index> coordinates) {
  Indices result;
  const size_t skipped = coordinates.size() - operand.size();
  for (size_t i = 0; i < operand.size(); ++i) {
    result.push_back(operand[i] == 1 ? Index(0) : coordinates[skipped + i]);
  }
  return result;
}

Value broadcast(Value operand, const Shape& shape) {
  if (operand.shape() == shape) return operand;
  operand = conform_for_broadcast(operand, shape);
  return view(operand, shape, broadcast_coordinates(operand.shape(), axes(shape)));
}

Value apply(Op op, const std::vector<Operand>& operands) {
  Value last;
  Shape shape;
  for (const Operand& operand : operands) {
    if (!operand.value) continue;
    last = operand.value;
    shape = common_shape(shape, last.shape());
  }
  Graph& graph = last.graph();
  NodeIds ids;
  for (const Operand& operand : operands) {
    ids.push_back((operand.value ? broadcast(operand.value, shape)
                                 : full(graph, last.dtype(), operand.number, shape))
                      .id());
  }
  return {graph, graph.map(op, std::move(ids))};
}

Value convert(Value operand, DType dtype) {
  if (operand.dtype() == dtype) return operand;
  return {operand.graph(), operand.graph().convert(operand.id(), dtype)};
}

Value bitcast(Value operand, DType dtype) {
  if (operand.dtype() == dtype) return operand;
  return {operand.graph(), operand.graph().bitcast(operand.id(), dtype)};
}

DType widened(DType dtype) {
  return dtype == DType::f16 || dtype == DType::bf16 ? DType::f32 : dtype;
}

Value operator+(Operand a, Operand b) { return apply(Op::add, {a, b}); }
Value operator-(Operand a, Operand b) { return apply(Op::subtract, {a, b}); }
Value operator*(Operand a, Operand b) { return apply(Op::multiply, {a, b}); }
Value operator/(Operand a, Operand b) { return apply(Op::divide, {a, b}); }
Value operator%(Operand a, Operand b) { return apply(Op::remainder, {a, b}); }
Value operator&(Operand a, Operand b) { return apply(Op::bit_and, {a, b}); }
Value operator|(Operand a, Operand b) { return apply(Op::bit_or, {a, b}); }
Value operator<<(Operand a, Operand b) { return apply(Op::shift_left, {a, b}); }
Value operator>>(Operand a, Operand b) { return apply(Op::shift_right, {a, b}); }
Value operator-(Value a) { return apply(Op::negate, {a}); }
Value operator~(Value a) { return apply(Op::bit_not, {a}); }
Value minimum(Operand a, Operand b) { return apply(Op::min, {a, b}); }
Value maximum(Operand a, Operand b) { return apply(Op::max, {a, b}); }
Value clip(Value x, Operand low, Operand high) { return minimum(maximum(x, low), high); }
Value equal(Operand a, Operand b) { return apply(Op::equal, {a, b}); }
Value less(Operand a, Operand b) { return apply(Op::less, {a, b}); }
Value less_equal(Operand a, Operand b) { return apply(Op::less_equal, {a, b}); }

Value select(Value condition, Operand if_true, Operand if_false) {
  return apply(Op::select, {condition, if_true, if_false});
}

}  // namespace ingot::ops
