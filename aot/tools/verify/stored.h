// Fits a stored data set, which is for the model as its file has it, to the entry points that
// --bind, --state and --keep have made of that.
#pragma once

#include <set>

#include "aot/import/import.h"

namespace ingot {

struct StoredCall {
  int entry = 0;
  std::vector<Tensor> inputs;  // a state's is padded with zeros to its capacity
  std::vector<int64_t> symbols;
  std::set<int> missing_states;  // the inputs that were not given, and have their initial values
};

/// A tensor with no name is for the next input in order.
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

Declaration declaration_of(const Imported& imported, int entry);

/// A data set's `input_K` or `output_K` files. An output that is a sequence counts as its tensors.
std::vector<Tensor> read_numbered(const std::filesystem::path& folder, std::string_view kind);

/// Imports a model with the sizes that `inputs` give it. `origin` says where they came from.
Imported import_for(const std::filesystem::path& path, ImportOptions options,
                    const NamedTensors& inputs, const std::string& origin);

/// A call of the first entry point that the inputs fit exactly. States and bound inputs may be left
/// out. Throws `Error` with what does not fit the first entry point otherwise.
StoredCall fit_named(const Imported& imported, const NamedTensors& inputs, bool ignores_unknown);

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
