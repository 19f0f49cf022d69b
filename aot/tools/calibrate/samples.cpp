#include "aot/tools/calibrate/samples.h"

#include <minizip/unzip.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "aot/bundle/notes.h"
#include "aot/io/tensor_file.h"
#include "ir/error.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

bool is_data_set(const fs::path& path) {
  return path.filename().string().starts_with("test_data_set_");
}

/// It grows as it is read, since the size that an archive declares may be damaged.
FileBytes read_member(unzFile archive) {
  constexpr unsigned piece = 1 << 16;
  if (unzOpenCurrentFile(archive) != UNZ_OK) fail("it is damaged, or not compressed with deflate");
  const auto contents = std::make_shared<std::vector<std::byte>>();
  for (int count = 1; count > 0;) {
    const size_t size = contents->size();
    contents->resize(size + piece);
    count = unzReadCurrentFile(archive, contents->data() + size, piece);
    if (count < 0) fail("it is damaged");
    contents->resize(size + count);
  }
  if (unzCloseCurrentFile(archive) != UNZ_OK) fail("it is damaged: its checksum is wrong");
  return {*contents, contents};
}

NamedTensors read_npz(const std::string& path) {
  map_file(path);  // for its errors
  const std::unique_ptr<void, decltype(&unzClose)> archive(unzOpen64(path.c_str()), unzClose);
  if (!archive) fail("{}: it is not a whole .npz archive", path);
  NamedTensors arrays;
  for (int status = unzGoToFirstFile(archive.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(archive.get())) {
    unz_file_info64 info{};
    std::string name(UINT16_MAX, '\0');
    if (status != UNZ_OK || unzGetCurrentFileInfo64(archive.get(), &info, name.data(), name.size(),
                                                    nullptr, 0, nullptr, 0) != UNZ_OK) {
      fail("{}: the archive is empty or damaged", path);
    }
    name.resize(info.size_filename);
    if (!name.ends_with(".npy")) continue;
    name.resize(name.size() - std::strlen(".npy"));
    try {
      arrays.emplace_back(name, parse_npy(read_member(archive.get())));
    } catch (const Error& error) {
      fail("{}: array '{}': {}", path, printable(name), error.what());
    }
  }
  return arrays;
}

}  // namespace

std::vector<fs::path> list_samples(const fs::path& folder) {
  std::error_code problem;
  std::vector<fs::path> samples;
  for (const fs::path& path : fs::directory_iterator(folder, problem)) {
    if (path.filename().string().starts_with('.')) continue;
    if (path.extension() == ".npz" || path.extension() == ".npy" || is_data_set(path))
      samples.push_back(path);
  }
  if (problem) fail("{}: cannot list the samples: {}", folder.string(), problem.message());
  if (samples.empty()) {
    fail(
        "{}: there are no samples here\n  each is a .npz file with an array for every input, a "
        ".npy file if there is one input, or a test_data_set_N folder",
        folder.string());
  }
  std::ranges::sort(samples, [](const fs::path& a, const fs::path& b) {
    return strverscmp(a.c_str(), b.c_str()) < 0;
  });
  return samples;
}

NamedTensors read_sample(const fs::path& path) {
  if (path.extension() == ".npz") return read_npz(path);
  if (path.extension() == ".npy") return {{"", read_tensor(path)}};
  NamedTensors inputs;
  for (Tensor& tensor : read_numbered(path, "input")) inputs.emplace_back("", std::move(tensor));
  return inputs;
}

}  // namespace ingot
