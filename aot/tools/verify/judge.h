// Decides whether a result is right. A model may be ill-conditioned: a rounding in the last place
// tips an 8-bit value, or is magnified by a cancellation. So a result outside the tolerance is then
// held to how far the reference itself moves when it is rounded otherwise.
#pragma once

#include <optional>
#include <vector>

#include "aot/session/compare.h"
#include "aot/tools/verify/stored.h"
#include "passes/plan/options.h"

namespace ingot {

/// What a graph should give: with the exact integer sums that compiled code has, and in f32 where
/// it says f16 or bf16.
std::vector<Tensor> reference(const Graph& graph, const StoredCall& call);

/// Whether the graph rounds what it has made of integer sums. Outputs that were stored from float
/// sums may then be whole steps away.
bool rounds_integer_sums(const Graph& graph);

struct Standard {
  double tolerance;
  bool is_fixed = false;  // by the user, so nothing widens it
  /// Which roundings may lie between a result and what it is compared with.
  const PassOptions* options = nullptr;
  bool has_16_bit_operands = false;
  bool has_int8_operands = false;
  bool has_float_sums = false;  // of dequantized bytes
};

struct Verdict : Comparison {
  /// If only that excuses the result: how far the reference moves, in the measure of `error`.
  std::optional<double> movement;
};

class Judge {
 public:
  /// It evaluates the graph only if a result is outside the tolerance.
  Judge(const Graph& graph, const StoredCall& call, const Standard& standard)
      : graph_(graph), call_(call), standard_(standard) {}

  Verdict judge(size_t output, const Tensor& actual, const Tensor& expected);

 private:
  struct Distance {
    double largest = 0;
    double norm = 0;
  };

  static std::optional<Distance> distance(const Tensor& actual, const Tensor& expected);
  void add_trial();

  const Graph& graph_;
  const StoredCall& call_;
  Standard standard_;
  int trials_ = 0;
  std::vector<Tensor> reference_;
  std::vector<Distance> movements_;  // by output: the most of any trial
};

}  // namespace ingot
