// Words of two i16, as the DSP extension's SMLAD takes them.
//
// A word of i8 weights holds two columns, byte by byte in turn, and SXTB16 takes out either. Most
// layers need it only for the even one: each half of the word is stored as 256 × odd + even, and
// multiplied as it is. Those *scaled* sums, less the even column's, are 256 times the odd column's.
#pragma once

#include "ir/builder.h"
#include "passes/graph/contraction.h"

namespace ingot::micro {

/// The even or the odd bytes of a word.
Value widen_bytes(Builder& b, Value word, bool odd);
/// The low halves of two words.
Value pack_halves(Builder& b, Value low, Value high);

/// Whether, whatever the rows hold, these i8 weights' pairs fit 16 bits and their scaled sums 32.
bool fit_scaled(const Graph& graph, const Contraction& contraction);
/// Dense i8 weights, with each even and odd neighbour made such a half.
Tensor as_scaled_pairs(const Tensor& weights);

}  // namespace ingot::micro
