// The inputs of a model with several entry points, which one set of options covers.
#pragma once

#include "aot/import/source/source.h"

namespace ingot {

/// `resolve_inputs` for each entry point. An option applies to those that have the name it gives,
/// and examples to the first.
std::vector<std::vector<ResolvedInput>> resolve_entries(
    const std::vector<std::vector<DeclaredInput>>& entries, const ImportOptions& options,
    Model& model);

}  // namespace ingot
