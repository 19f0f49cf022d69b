#include "aot/tools/calibrate/samples.h"

#include <algorithm>
#include <cstring>

#include "ir/error.h"

namespace ingot {

namespace fs = std::filesystem;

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

TensorSources open_sample(const fs::path& path) {
  return fs::is_directory(path) ? open_data_set(path, "input") : open_tensors(path);
}

}  // namespace ingot
