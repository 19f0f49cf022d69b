// The files that `compile`, `tune` and `verify` read and write because of their shared options.
#pragma once

#include <filesystem>
#include <vector>

#include "aot/cli/model_arguments.h"
#include "aot/io/outputs.h"

namespace ingot {

/// The model's own files, and then the bound tensors, profiles and tables.
std::vector<std::filesystem::path> files_read(std::vector<std::filesystem::path> model_files,
                                              const ModelArguments& arguments);

/// `outputs`, and all that --dump may replace. Its names are known only as the passes run, so every
/// name of their form counts.
std::vector<Output> with_dumps(std::vector<Output> outputs, const ModelArguments& arguments);

}  // namespace ingot
