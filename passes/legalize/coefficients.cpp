#include "passes/legalize/coefficients.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "ir/evaluate.h"
#include "passes/graph/fold.h"
#include "passes/graph/walk.h"

namespace ingot {

Coefficients::Coefficients(Dims shape, std::vector<double> values)
    : shape_(std::move(shape)), values_(std::move(values)) {
  if (std::ranges::adjacent_find(values_, std::not_equal_to()) != values_.end()) return;
  shape_.clear();
  values_.resize(1);
}

std::optional<Coefficients> Coefficients::of(const Graph& graph, NodeId id) {
  const auto [source, coordinates] = trace(graph, {id, axes(graph[id].shape)});
  const auto* constant = graph[source].as<node::Constant>();
  if (!constant || constant->value.size() == 0) return {};
  const Tensor distinct = without_broadcasts(constant->value);
  return Coefficients(distinct.shape, distinct.to_doubles()).at(coordinates, graph[id].shape);
}

Coefficients Coefficients::join(std::span<const Coefficients> parts, const Dims& lengths, int axis,
                                int rank) {
  Dims shape(rank, 1);
  for (const Coefficients& part : parts) part.widen(shape);
  std::vector<Tensor> tensors;
  int64_t length = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    length += shape[axis] = lengths[i];
    tensors.push_back(parts[i].broadcast(shape));
  }
  shape[axis] = length;
  return {shape,
          evaluate({node::Concat{axis}, {}, DType::f64, to_shape(shape)}, tensors).to_doubles()};
}

std::optional<Coefficients> Coefficients::at(const Indices& coordinates, const Shape& shape) const {
  if (shape_.empty()) return *this;
  Access access{coordinates};
  Dims used(shape.size(), 1);
  for (size_t i = 0; i < shape_.size(); ++i) {
    Index& coordinate = access.coordinates[i];
    if (shape_[i] == 1) coordinate = 0;
    if (coordinate.low() < 0 || coordinate.high() >= shape_[i]) return {};
    for (const Variable& v : coordinate.variables()) {
      if (v.kind != Variable::Kind::axis || v.id >= std::ssize(shape) || !shape[v.id].is_constant())
        return {};
      used[v.id] = shape[v.id].constant();
    }
  }
  return Coefficients(used, view(broadcast(shape_), used, access).to_doubles());
}

double Coefficients::least() const { return -(0 - *this).greatest(); }

double Coefficients::greatest() const {
  const auto is_nan = [](double value) { return std::isnan(value); };
  return std::ranges::any_of(values_, is_nan) ? NAN : std::ranges::max(values_);
}

NodeId Coefficients::add_to(Graph& graph, const Shape& shape, DType dtype) const {
  if (shape_.empty()) return graph.splat(Scalar::of(dtype, values_[0]), shape);
  return graph.view(graph.constant(Tensor::of(dtype, shape_, values_)), shape,
                    {axes(to_shape(shape_))});
}

void Coefficients::widen(Dims& shape) const {
  shape.resize(std::max(shape.size(), shape_.size()), 1);
  for (size_t i = 0; i < shape_.size(); ++i) shape[i] = std::max(shape[i], shape_[i]);
}

Tensor Coefficients::broadcast(const Dims& shape) const {
  return view(Tensor::of(DType::f64, shape_, values_), shape, {axes(to_shape(shape_))});
}

std::vector<double> Coefficients::spread(const Dims& shape) const {
  if (shape_.empty()) return std::vector<double>(element_count(shape), values_[0]);
  return shape == shape_ ? values_ : broadcast(shape).to_doubles();
}

Coefficients operator+(const Coefficients& a, const Coefficients& b) {
  return each(std::plus(), a, b);
}

Coefficients operator-(const Coefficients& a, const Coefficients& b) {
  return each(std::minus(), a, b);
}

Coefficients operator*(const Coefficients& a, const Coefficients& b) {
  return each(std::multiplies(), a, b);
}

Coefficients operator/(const Coefficients& a, const Coefficients& b) {
  return each(std::divides(), a, b);
}

Coefficients magnitudes(const Coefficients& x) {
  return each([](double value) { return std::abs(value); }, x);
}

Coefficients rounded(const Coefficients& x) {
  return each([](double value) { return std::nearbyint(value); }, x);
}

Coefficients clamped(const Coefficients& x, const Coefficients& low, const Coefficients& high) {
  return each([](double value, double a, double b) { return std::min(std::max(value, a), b); }, x,
              low, high);
}

}  // namespace ingot
