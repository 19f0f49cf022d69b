#include "aot/cli/model_files.h"

#include <fnmatch.h>

#include <set>

#include "aot/compile/target_profile.h"

namespace ingot {

namespace fs = std::filesystem;

std::vector<fs::path> files_read(std::vector<fs::path> model_files,
                                 const ModelArguments& arguments) {
  std::vector<fs::path> files = std::move(model_files);
  for (const std::string& file : arguments.bound_files()) files.emplace_back(file);
  for (const std::string& target : arguments.targets) {
    if (is_profile_path(target)) files.emplace_back(target);
  }
  files.insert(files.end(), arguments.tunings.begin(), arguments.tunings.end());
  if (!arguments.calibration.empty()) files.emplace_back(arguments.calibration);
  return files;
}

std::vector<Output> with_dumps(std::vector<Output> outputs, const ModelArguments& arguments) {
  if (arguments.dump_folder.empty()) return outputs;
  const fs::path folder = destination_of(arguments.dump_folder);
  std::set<std::string> names;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored))
    names.insert(entry.path().filename());
  for (const Output& output : outputs) {
    if (!output.path.empty()) names.insert(destination_of(output.path).filename());
  }
  outputs.push_back({arguments.dump_folder, Output::folder});
  for (const std::string& name : names) {
    if (fnmatch("[0-9][0-9][0-9]*.*.*.txt", name.c_str(), 0) == 0)
      outputs.push_back({fs::path(arguments.dump_folder) / name, Output::derived});
  }
  return outputs;
}

}  // namespace ingot
