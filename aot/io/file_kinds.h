// Tells by its contents what an existing file is, for the rule on what a command may replace.
#pragma once

#include <filesystem>
#include <string_view>

namespace ingot {

enum class FileKind : uint8_t {
  empty,
  model,  // in any well-known format, not only those that Ingot compiles
  bundle,
  generated,  // what Ingot writes under a name of its own choice with this extension
  other,
};

/// The path must lead to a regular file. Throws `Error` if that cannot be read.
FileKind kind_of_file(const std::filesystem::path& path);

/// Ends the dictionary in our .npy headers. NumPy puts one space there, so the second tells our
/// results from a user's expected ones, and every reader skips it.
inline constexpr std::string_view own_npy_ending = ",  }";

}  // namespace ingot
