// Files that are read by mapping, and files that appear whole or not at all.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace ingot {

/// A file's contents, aligned to a page. Copies share them.
struct FileBytes {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;

  std::string_view text() const {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }
};

/// Throws `Error` with the cause, but not the path, for what is missing, unreadable or no regular
/// file.
FileBytes map_as_it_is(const std::string& path);
/// The same, and for a Git LFS pointer too.
FileBytes map_regular_file(const std::string& path);
/// The same, but it also reads a pipe to its end, and its errors begin with the path.
FileBytes map_file(const std::string& path);

/// Replaces the file at a path only on `commit`. Until then the data has no name, where the file
/// system allows, so that a failure or a kill leaves the old file whole and nothing beside it.
class OutputFile {
 public:
  /// With an empty path, the data can be mapped but not committed.
  explicit OutputFile(std::string path = "");
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  uint64_t size() const { return size_; }
  void append(std::span<const std::byte> bytes) { write_at(size_, bytes); }
  void append(std::string_view text) { append(std::as_bytes(std::span(text))); }
  void write_at(uint64_t offset, std::span<const std::byte> bytes);
  /// What has been written so far. It outlives this object.
  FileBytes map() const;
  void commit();

 private:
  [[noreturn]] void fail_to_write() const;

  std::string path_;
  std::string destination_;  // with links followed; empty unless it can be renamed over
  std::string temporary_;    // the data's name, while it has one
  int descriptor_ = -1;
  uint64_t size_ = 0;
};

void write_file(const std::string& path, std::string_view contents);
/// Makes the folder and its parents, as far as they are missing.
void make_folder(const std::string& path);

}  // namespace ingot
