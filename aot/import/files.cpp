#include <algorithm>

#include "aot/bundle/files.h"
#include "aot/import/source.h"
#include "ir/error.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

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

MappedFile map_model(const fs::path& path) {
  const FileBytes file = map_regular_file(path);
  return {path, file.text(), file.owner};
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
    MappedFile mapped = map_model(target);
    mapped.path = model.parent_path() / relative;
    return mapped;
  } catch (const Error& error) {
    fail("weights file '{}': {}", location, error.what());
  }
}

}  // namespace ingot
