// Real numbers that are known at build time, one for each element of a tensor.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace ingot {

/// They are stored only along the axes where they vary: usually the channels, or none.
class Coefficients {
 public:
  Coefficients(double value = 0) : values_{value} {}  // NOLINT(google-explicit-constructor)

  /// Those of a constant, or of plain views of one.
  static std::optional<Coefficients> of(const Graph& graph, NodeId id);
  /// Those of a concatenation, whose parts have these lengths.
  static Coefficients join(std::span<const Coefficients> parts, const Dims& lengths, int axis,
                           int rank);

  /// A function of the numbers of each element.
  template <class Function, class... Operands>
  friend Coefficients each(const Function& function, const Coefficients& first,
                           const Operands&... others) {
    Dims shape = first.shape_;
    (others.widen(shape), ...);
    std::vector<double> values = first.spread(shape);
    [&](const auto&... columns) {
      for (size_t i = 0; i < values.size(); ++i) values[i] = function(values[i], columns[i]...);
    }(others.spread(shape)...);
    return {shape, std::move(values)};
  }

  /// As a node of `shape` reads them at `coordinates`. There are none if one of its elements would
  /// meet several, as that of a sum over channels does.
  std::optional<Coefficients> at(const Indices& coordinates, const Shape& shape) const;

  /// Both are NaN if any number is.
  double least() const;
  double greatest() const;
  /// Whether they are one number, and that is `value`.
  bool are(double value) const { return values_.size() == 1 && values_[0] == value; }

  /// An integer `dtype` must hold them.
  NodeId add_to(Graph& graph, const Shape& shape, DType dtype = DType::i32) const;

 private:
  Coefficients(Dims shape, std::vector<double> values);

  void widen(Dims& shape) const;
  Tensor broadcast(const Dims& shape) const;
  std::vector<double> spread(const Dims& shape) const;

  Dims shape_;  // empty if there is one number; otherwise of the tensor's rank
  std::vector<double> values_;
};

Coefficients operator+(const Coefficients& a, const Coefficients& b);
Coefficients operator-(const Coefficients& a, const Coefficients& b);
Coefficients operator*(const Coefficients& a, const Coefficients& b);
Coefficients operator/(const Coefficients& a, const Coefficients& b);
Coefficients magnitudes(const Coefficients& x);
/// Ties go to even.
Coefficients rounded(const Coefficients& x);
Coefficients clamped(const Coefficients& x, const Coefficients& low, const Coefficients& high);

}  // namespace ingot
