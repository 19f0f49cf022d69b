// Fits a stored data set, which is for the model as its file has it, to the entry points that
// --bind, --state and --keep have made of that.
#pragma once

#include "aot/import/import.h"

namespace ingot {

struct StoredCall {
  int entry = 0;
  std::vector<Tensor> inputs;  // a state's is padded with zeros to its capacity
  std::vector<int64_t> symbols;
};

Declaration declaration_of(const Imported& imported, int entry);

/// A call of the first entry point whose bound values and lengths agree with the stored inputs, or
/// else of the very first.
StoredCall fit_inputs(const Imported& imported, const ImportOptions& options,
                      const std::vector<Tensor>& stored);

/// For each of an entry point's outputs, up to the counts at their end: the stored value, sliced as
/// --keep says. Nothing for an inner tensor, or for a state that stays as it is.
std::vector<std::optional<Tensor>> fit_outputs(const Imported& imported,
                                               const ImportOptions& options, int entry,
                                               const std::vector<Tensor>& stored);

}  // namespace ingot
