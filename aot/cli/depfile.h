// The rule that tells a build system which files a bundle was made from.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace ingot {

/// CMake rewrites the rule for its generator, and keeps other characters than that would itself.
enum class DepfileReader : uint8_t { make_and_ninja, cmake_for_make, cmake_for_ninja };

struct Depfile {
  std::string path;  // empty if none is wanted
  DepfileReader reader = DepfileReader::make_and_ninja;

  /// Throws `Error`, naming the path, for one that the reader would take for something else.
  std::string rule(const std::string& target, const std::filesystem::path& model,
                   const std::vector<std::filesystem::path>& files) const;
};

}  // namespace ingot
