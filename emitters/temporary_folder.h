// For the tools that read and write only files: LLD and ptxas.
#pragma once

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "ir/error.h"

namespace ingot {

/// A new folder that only this user may enter. It goes, with all that it holds, when this does.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::error_code problem;
    path_ = std::filesystem::temp_directory_path(problem) / "ingot-XXXXXX";
    if (problem || mkdtemp(path_.data()) == nullptr) {
      fail("cannot make a temporary folder: {}\n  point TMPDIR at a writable one",
           problem ? problem.message() : std::strerror(errno));
    }
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return fmt::format("{}/{}", path_, name); }

  /// Returns the file's path.
  std::string write(std::string_view name, std::string_view bytes) const {
    std::string path = *this / name;
    std::ofstream file(path, std::ios::binary);
    file << bytes;
    file.close();
    if (!file) fail("cannot write {}: {}", path, std::strerror(errno));
    return path;
  }

 private:
  std::string path_;
};

}  // namespace ingot
