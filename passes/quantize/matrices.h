// Quantizes float weights and nothing else: those that then stay narrow in the bundle.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <tuple>

#include "passes/quantize/weight_rounding.h"

namespace ingot {

/// One serves all of a model's entry points, so that each matrix is rounded once.
class MatrixQuantizer {
 public:
  /// `bits` is 4 or 8. Tables that are gathered from keep 8 in any case, and so does the last
  /// product if it has a table's shape: a language model loses most in its vocabulary.
  MatrixQuantizer(int bits, std::function<bool(const std::string& source)> is_exempt)
      : bits_(bits), is_exempt_(std::move(is_exempt)) {}

  Graph operator()(const Graph& graph);

  bool has_rounded() const { return !rounded_.empty(); }

 private:
  const std::optional<RoundedMatrix>& round(const Tensor& matrix, int bits);

  struct Rounded {
    Tensor original;  // keeps its address from being reused
    std::optional<RoundedMatrix> matrix;
  };

  int bits_;
  std::function<bool(const std::string&)> is_exempt_;
  std::map<std::tuple<const std::byte*, Dims, Dims, int>, Rounded> rounded_;
};

}  // namespace ingot
