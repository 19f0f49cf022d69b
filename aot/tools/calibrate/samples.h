// The user's samples: .npz files, .npy files and test_data_set_N folders.
#pragma once

#include <filesystem>
#include <vector>

#include "aot/session/tensor_source.h"

namespace ingot {

/// In the order of their names, with numbers by value. Throws `Error` if the folder has none.
std::vector<std::filesystem::path> list_samples(const std::filesystem::path& folder);

/// Only a .npz file gives the tensors names.
TensorSources open_sample(const std::filesystem::path& path);

}  // namespace ingot
