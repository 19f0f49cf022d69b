// Convolutions and matrix products of narrow integers or bf16 with constant weights. A chunk of
// rows is first gathered into scratch memory, as the dot product wants its elements, so the inner
// loop is the same for every window, stride and layout.
#pragma once

#include "passes/schedule/cpu/dot_form.h"

namespace ingot::cpu {

struct DotMatmul {
  Contraction contraction;
  DotForm form;
  std::vector<int> batch;  // all result axes but those below
  std::vector<int> m;      // these count as one
  int n;                   // the axis that fills the vectors
  std::vector<int> k;      // in the order of the rows' memory
  /// The steps that one load of a row serves, where the instruction can pick a word from a vector.
  int steps_a_load;

  int rows = 0;  // of a tile
  int vectors = 0;
  int64_t tiles_per_chunk = 0;   // the second-level cache holds a chunk's rows,
  int64_t panels_per_block = 0;  // and two blocks of weights

  int64_t columns() const { return contraction.domain[n].constant(); }
  int64_t steps() const { return ceil_div(contraction.size(k), form.depth()); }
  int64_t row_bytes() const { return steps() * DotForm::word_bytes; }
  int64_t strips() const { return ceil_div(columns(), form.lanes); }
  int64_t panels() const { return ceil_div(strips(), vectors); }
  int64_t tiles() const { return ceil_div(contraction.size(m), rows); }
};

void write_dot_matmul(KernelWriter& writer, const DotMatmul& matmul, double task_cycles);

}  // namespace ingot::cpu
