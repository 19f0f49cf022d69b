// A model together with the calls to make on it, and how closely compiled code must match the
// evaluator on each.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "tests/random/rounding.h"

namespace ingot::testing {

struct Invocation {
  std::vector<Tensor> inputs;  // states left out
  std::vector<int64_t> symbols;
};

struct Case {
  std::string name;
  Model model;  // with one entry
  Precision precision = Precision::exact;
  std::vector<Invocation> calls;  // in order, on one context
  /// For each output of the graph, a share of its largest magnitude; zero if it must be exact.
  std::vector<double> tolerances;
  /// An element of an inexact output may also be as wrong as its own rounding makes it.
  Rounding rounding;
  /// It may then be no more wrong than that, whatever the other elements are.
  bool ill_conditioned = false;
};

/// Each step draws from a generator of its own, so that leaving one out disturbs the rest little.
struct Recipe {
  uint64_t seed = 0;
  std::vector<int> steps;
  bool half = false;             // f16 for certain, where otherwise one seed in three has it
  bool bf16 = false;             // f32 at that precision
  bool int8 = false;             // likewise
  bool narrow = false;           // only the steps with narrow integers and weights
  bool sizes = false;            // several variable lengths, and steps that make more
  bool block = false;            // in place of steps, one block of a network, in halves
  bool ill_conditioned = false;  // in place of steps, a short graph on awkward data
};

Recipe random_recipe(uint64_t seed);
Case random_case(const Recipe& recipe);
Case block_case(const Recipe& recipe);
Case ill_conditioned_case(const Recipe& recipe);

/// A CNN, an int8 convolution with requantization, an LSTM, and a decoder step with a KV cache.
std::vector<Case> tiny_cases();

}  // namespace ingot::testing
