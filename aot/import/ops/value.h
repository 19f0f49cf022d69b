// A node as a value to compute with. The operator builders of this folder are plain functions of
// values, shared by every importer. They broadcast as NumPy does, take negative axes, accept
// empty tensors, and throw `Error` where shapes or types do not fit.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/error.h"
#include "ir/graph.h"

namespace ingot::ops {

/// Absent when default-constructed, which is how optional arguments are left out.
class Value {
 public:
  Value() = default;
  Value(Graph& graph, NodeId id) : graph_(&graph), id_(id) {}

  explicit operator bool() const { return graph_ != nullptr; }
  bool operator==(const Value&) const = default;
  Graph& graph() const;
  NodeId id() const { return id_; }

  DType dtype() const { return graph()[id_].dtype; }
  Shape shape() const { return graph()[id_].shape; }
  int rank() const { return graph()[id_].rank(); }
  /// An axis, checked and counted from the front.
  int axis(int64_t number) const;
  Index extent(int64_t number) const { return graph()[id_].shape[axis(number)]; }
  /// An extent that must be known when compiling.
  int64_t size(int64_t number) const;
  /// True if no run gives it an element.
  bool is_empty() const;

 private:
  Graph* graph_ = nullptr;
  NodeId id_;
};
using Values = std::vector<Value>;

/// A value, or a number that takes the dtype of the values beside it.
struct Operand {
  Operand(Value value) : value(value) { value.graph(); }
  Operand(double number) : number(number) {}
  Value value;
  double number = 0;
};

int normalize_axis(int64_t axis, int rank);
/// The number that an extent is. Refuses a variable length.
int64_t fixed(const Index& extent);
/// Refuses a product that overflows.
Index product(const Index& a, const Index& b);
Index product(std::span<const Index> extents);
void require_rank(Value value, int rank, const char* what);

Value constant(Graph& graph, Tensor tensor);
Value full(Graph& graph, Scalar value, const Shape& shape = {});
Value full(Graph& graph, DType dtype, double value, const Shape& shape = {});
/// `index`, an expression over the axes of `shape` and over symbols.
Value iota(Graph& graph, DType dtype, const Shape& shape, const Index& index);
/// 0, 1, ... below `extent`.
Value arange(Graph& graph, DType dtype, const Index& extent);

Value view(Value operand, const Shape& shape, Access access);
Value view(Value operand, const Shape& shape, Indices coordinates);

Shape broadcast_shapes(const Shape& a, const Shape& b);
/// Where an operand is read when it is broadcast to `coordinates`, aligned at the last axis.
Indices broadcast_coordinates(const Shape& operand, std::span<const Index> coordinates);
Value broadcast(Value operand, const Shape& shape);

Value apply(Op op, const std::vector<Operand>& operands);
Value convert(Value operand, DType dtype);
Value bitcast(Value operand, DType dtype);
/// f32 for the 16-bit floats, and any other dtype itself.
DType widened(DType dtype);
inline Value widen(Value operand) { return convert(operand, widened(operand.dtype())); }

Value operator+(Operand a, Operand b);
Value operator-(Operand a, Operand b);
Value operator*(Operand a, Operand b);
Value operator/(Operand a, Operand b);
Value operator%(Operand a, Operand b);
Value operator&(Operand a, Operand b);
Value operator|(Operand a, Operand b);
Value operator<<(Operand a, Operand b);
Value operator>>(Operand a, Operand b);
Value operator-(Value a);
Value operator~(Value a);
Value minimum(Operand a, Operand b);
Value maximum(Operand a, Operand b);
Value clip(Value x, Operand low, Operand high);
Value equal(Operand a, Operand b);
Value less(Operand a, Operand b);
Value less_equal(Operand a, Operand b);
/// At least one of the two choices must be a value.
Value select(Value condition, Operand if_true, Operand if_false);

inline Value abs(Value x) { return apply(Op::abs, {x}); }
inline Value sqrt(Value x) { return apply(Op::sqrt, {x}); }
inline Value floor(Value x) { return apply(Op::floor, {x}); }
inline Value ceil(Value x) { return apply(Op::ceil, {x}); }
inline Value round(Value x) { return apply(Op::round, {x}); }
inline Value exp(Value x) { return apply(Op::exp, {x}); }
inline Value log(Value x) { return apply(Op::log, {x}); }
inline Value tanh(Value x) { return apply(Op::tanh, {x}); }
inline Value sigmoid(Value x) { return apply(Op::sigmoid, {x}); }
inline Value sin(Value x) { return apply(Op::sin, {x}); }
inline Value cos(Value x) { return apply(Op::cos, {x}); }

}  // namespace ingot::ops
