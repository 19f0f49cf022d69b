// What the generators for narrow operands share: how a contraction is put to the vector unit's dot
// product, which multiplies words of four bytes or two halves. Sums of integers are exact.
#pragma once

#include <optional>

#include "passes/graph/contraction.h"
#include "passes/schedule/writer/writer.h"

namespace ingot::cpu {

struct DotForm {
  static constexpr int word_bytes = 4;

  DType data;     // an element of the row operand, as the instruction wants it
  DType weights;  // likewise, of the column operand
  int offset;     // what is added to the data to give it that type: 0, 128 or -128
  int lanes;
  MatrixInstruction row;

  /// The narrowest form that takes the operands, if the columns are constant and any does.
  static std::optional<DotForm> of(const Problem& problem, const Contraction& contraction);

  /// The elements of a word.
  int depth() const { return word_bytes / bytes(data); }
  /// The vector operations that one product takes.
  int operations() const { return data == DType::i16 ? 2 : 1; }
  DType sums() const { return is_float(data) ? DType::f32 : DType::i32; }

  Value to_data(KernelWriter& writer, Value elements) const;
  Value multiply_add(Builder& b, Value sums, Value weight_words, Value data_words) const;
};

/// The column operand as [strip..., step, lane, element], with zeros where a guard fails.
class DotWeights {
 public:
  DotWeights(KernelWriter& writer, const DotForm& form, const Contraction::Operand& columns,
             const Dims& shape, const Indices& point, const Indices& guards);

  /// What a strip's sums start from, so that the form's offset cancels.
  Value initial(const Index& strip) const;
  Value words(const Index& strip, const Index& step) const;
  Value address(const Index& strip, const Index& step) const;
  int step_bytes() const { return form_.lanes * form_.depth() * bytes(stored_); }

 private:
  Builder& b_;
  DotForm form_;
  DType stored_;
  int64_t steps_;
  Value words_;
  Value initial_;
};

/// Loads the epilogue's constants that are the same all along `axes`. They, and whatever is
/// computed from them alone, then stay outside the loops that follow.
void load_invariants(KernelWriter& writer, const Indices& point, int lanes,
                     const std::vector<int>& axes);

}  // namespace ingot::cpu
