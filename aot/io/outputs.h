// The one rule on what a command may replace. Every command applies it to all of its outputs before
// it writes any.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace ingot {

struct Output {
  enum Kind : uint8_t {
    named,    // the user gave its path
    bundle,   // likewise, and it is a bundle
    derived,  // Ingot chose its name: a header beside an output, or a file in an output folder
    folder,
  };

  std::string path;  // empty if it was not asked for
  Kind kind = named;
};

/// Throws `Error`, naming the file, if an output would replace
///   - one of the `inputs`, or another output, under any name that leads to it;
///   - a model, or, unless it is a bundle itself, a bundle;
///   - a file that the user did not name and Ingot did not generate.
/// Devices and pipes are written to and not replaced, so they pass. A file that a command is meant
/// to update does not belong in `inputs`.
void check_outputs(const std::vector<Output>& outputs,
                   const std::vector<std::filesystem::path>& inputs);

/// Where a path leads once its missing folders are made, even through a link to no file.
std::filesystem::path destination_of(const std::filesystem::path& path);

}  // namespace ingot
