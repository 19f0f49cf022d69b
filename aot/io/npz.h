// NumPy's .npz archives, which are zip files of .npy files.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "aot/io/files.h"

namespace ingot {

bool is_npz(const FileBytes& file);

/// Each array's name and its .npy file, in the archive's order. Its errors name no path.
std::vector<std::pair<std::string, FileBytes>> unpack_npz(const FileBytes& file);

}  // namespace ingot
