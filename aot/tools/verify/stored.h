// Fits a stored data set, which is for the model as its file has it, to the entry points that
// --bind, --state and --keep have made of that.
#pragma once

#include <set>

#include "aot/import/import.h"
#include "aot/session/tensor_source.h"

namespace ingot {

struct StoredCall {
  int entry = 0;
  std::vector<Tensor> inputs;  // a state's is padded with zeros to its capacity
  std::vector<int64_t> symbols;
  std::set<int> missing_states;  // the inputs that were not given, and have their initial values
};

Declaration declaration_of(const Imported& imported, int entry);

/// What the importer can learn open sizes from.
decltype(ImportOptions::examples) examples_of(const TensorSources& inputs);

/// Imports a model with the sizes that `inputs` give it. `origin` says where they came from.
Imported import_for(const std::filesystem::path& path, ImportOptions options,
                    const TensorSources& inputs, const std::string& origin);

/// A call of the first entry point that the inputs fit exactly. States and bound inputs may be left
/// out. Throws `Error` with what does not fit the first entry point otherwise.
StoredCall fit_named(const Imported& imported, const TensorSources& inputs);

/// A call of the first entry point whose bound values and lengths agree with the stored inputs, or
/// else of the very first.
StoredCall fit_inputs(const Imported& imported, const ImportOptions& options,
                      const TensorSources& sources);

/// For each of an entry point's outputs, up to the counts at their end: the stored value, sliced as
/// --keep says. Nothing for an inner tensor, or for a state that stays as it is.
std::vector<std::optional<Tensor>> fit_outputs(const Imported& imported,
                                               const ImportOptions& options, const StoredCall& call,
                                               const TensorSources& sources);

}  // namespace ingot
