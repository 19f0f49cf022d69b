#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "aot/import/source.h"
#include "ir/error.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

struct Descriptor {
  explicit Descriptor(int number) : number(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
  int number;
};

bool is_within(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// In a Hugging Face cache, REPOSITORY/snapshots/REVISION/... holds links into REPOSITORY/blobs.
bool is_blob_of_cache(const fs::path& file, fs::path folder) {
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    if (folder.filename() == "snapshots" && file.parent_path() == folder.parent_path() / "blobs") {
      return true;
    }
  }
  return false;
}

}  // namespace

MappedFile map_file(const fs::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.number < 0 && errno == ENOENT) fail("no such file");
  if (file.number < 0 || fstat(file.number, &status) != 0)
    fail("cannot read it: {}", std::strerror(errno));
  if (S_ISDIR(status.st_mode)) fail("this is a folder, not a file");
  if (!S_ISREG(status.st_mode)) fail("this is not a regular file");
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {path};

  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number, 0);
  if (start == MAP_FAILED) fail("cannot map it: {}", std::strerror(errno));
  MappedFile mapped{path,
                    {static_cast<const char*>(start), size},
                    std::shared_ptr<void>(start, [size](void* address) { munmap(address, size); })};
  if (mapped.bytes.starts_with("version https://git-lfs")) {
    fail("this is a Git LFS pointer, not the file itself\n  fetch the file with `git lfs pull`");
  }
  return mapped;
}

MappedFile map_file_beside(const fs::path& model, const std::string& location) {
  try {
    const fs::path relative = fs::path(location).lexically_normal();
    if (relative.empty() || location.find('\0') != std::string::npos) fail("this is no file name");
    if (relative.is_absolute() || *relative.begin() == "..")
      fail("it lies outside the model's folder");
    std::error_code error;
    const fs::path folder = fs::canonical(fs::absolute(model).parent_path(), error);
    const fs::path target = fs::canonical(folder / relative, error);
    if (error == std::errc::no_such_file_or_directory) {
      fail("no such file\n  it belongs in the same folder as the model");
    }
    if (error) fail("cannot read it: {}", error.message());
    // In a build sandbox, the model and its weights are both links into the folder they came from.
    const fs::path origin = fs::canonical(model, error).parent_path();
    if (!is_within(target, folder) && !is_blob_of_cache(target, folder) &&
        (error || !is_within(target, origin))) {
      fail("it is a link that leads outside the model's folder\n  copy the file itself there");
    }
    MappedFile mapped = map_file(target);
    mapped.path = model.parent_path() / relative;
    return mapped;
  } catch (const Error& error) {
    fail("weights file '{}': {}", location, error.what());
  }
}

}  // namespace ingot
