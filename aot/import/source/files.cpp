#include <algorithm>
#include <vector>

#include "aot/import/source/source.h"
#include "aot/io/files.h"
#include "ir/error.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

bool is_within(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// A file, and each place that its links lead to in turn. The folders in these are free of links.
std::vector<fs::path> link_chain(fs::path path) {
  constexpr size_t most_links = 40;
  std::vector<fs::path> chain;
  for (std::error_code error; !error && chain.size() <= most_links;) {
    const fs::path folder = fs::canonical(fs::absolute(path).parent_path(), error);
    if (error) break;
    chain.push_back(folder / path.filename());
    path = folder / fs::read_symlink(chain.back(), error);
  }
  return chain;
}

/// In a Hugging Face cache, CACHE/REPOSITORY/snapshots/REVISION/... holds links to
/// CACHE/REPOSITORY/blobs/NAME, which is the file or a link to a shared CACHE/blobs/XX/HASH.
bool is_blob_of_cache(const std::vector<fs::path>& chain, fs::path folder) {
  if (chain.size() < 2) return false;
  const fs::path last = chain.back().parent_path();
  const fs::path previous = chain[chain.size() - 2].parent_path();
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    if (folder.filename() != "snapshots") continue;
    const fs::path repository = folder.parent_path();
    const bool is_shared = last.parent_path() == repository.parent_path() / "blobs";
    if ((is_shared ? previous : last) == repository / "blobs") return true;
  }
  return false;
}

bool is_cached_with(const fs::path& model, const fs::path& file) {
  const std::vector<fs::path> chain = link_chain(file);
  return std::ranges::any_of(link_chain(model), [&](const fs::path& place) {
    return is_blob_of_cache(chain, place.parent_path());
  });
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
    if (!is_within(target, folder) && !is_cached_with(model, folder / relative) &&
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
