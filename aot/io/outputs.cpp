#include "aot/io/outputs.h"

#include <algorithm>
#include <map>

#include "aot/io/file_kinds.h"
#include "ir/error.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

void check_contents(const Output& output, const fs::path& file) {
  std::error_code ignored;
  FileKind kind{};
  try {
    // The name that Ingot chose says what to expect there, wherever a link leads.
    kind = kind_of_file(fs::exists(output.path, ignored) ? fs::path(output.path) : file);
  } catch (const Error& problem) {
    fail("{}: cannot tell what the output would replace: {}", output.path, problem.what());
  }
  const auto refuse = [&](const char* what) {
    fail("{}: the output would replace {}\n  write it elsewhere, or remove that file first",
         output.path, what);
  };
  if (kind == FileKind::model) refuse("a model");
  if (kind == FileKind::bundle && output.kind != Output::bundle) refuse("a bundle");
  if (kind == FileKind::other && output.kind == Output::derived)
    refuse("a file that Ingot did not generate");
}

void check_existing(const Output& output, const fs::path& file,
                    const std::vector<fs::path>& inputs) {
  std::error_code ignored;
  const fs::file_status status = fs::status(file, ignored);
  if (!fs::exists(status)) return;
  if (output.kind == Output::folder) {
    if (!fs::is_directory(status)) fail("cannot make the folder {}: it is a file", output.path);
    return;
  }
  if (fs::is_directory(status)) fail("cannot write {}: it is a folder", output.path);
  for (const fs::path& input : inputs) {
    if (fs::equivalent(file, input, ignored))
      fail("{}: the output would replace an input, {}", output.path, input.string());
  }
  check_contents(output, file);
}

/// Hard links need no care here: each output is renamed over its own name, which parts them.
void check_apart(const std::multimap<fs::path, const Output*>& places) {
  // In this order, whatever lies within a path comes straight after it.
  for (auto place = places.begin(); place != places.end(); ++place) {
    const auto next = std::next(place);
    if (next == places.end()) break;
    const bool is_within =
        std::ranges::mismatch(place->first, next->first).in1 == place->first.end();
    const bool may_hold = place->second->kind == Output::folder &&
                          (next->first != place->first || next->second->kind == Output::folder);
    if (is_within && !may_hold)
      fail("{}: the output would collide with another, {}", next->second->path,
           place->second->path);
  }
}

}  // namespace

fs::path destination_of(const fs::path& path) {
  constexpr int most_links = 40;
  fs::path place = fs::absolute(path);
  for (int links = 0; links < most_links; ++links) {
    std::error_code problem;
    fs::path next = fs::weakly_canonical(place, problem);
    if (problem) break;  // writing will say why
    if (!next.has_filename()) next = next.parent_path();
    if (fs::is_symlink(next, problem)) next = next.parent_path() / fs::read_symlink(next);
    if (next == place) break;
    place = next;
  }
  return place;
}

void check_outputs(const std::vector<Output>& outputs, const std::vector<fs::path>& inputs) {
  std::multimap<fs::path, const Output*> places;
  for (const Output& output : outputs) {
    std::error_code ignored;
    if (output.path.empty() || fs::is_other(output.path, ignored)) continue;
    const fs::path place = destination_of(output.path);
    // A missing folder on the way hides a device from the writer, which would rename over it.
    if (fs::is_other(place, ignored)) fail("cannot write {}: a folder is missing", output.path);
    check_existing(output, place, inputs);
    places.emplace(place, &output);
  }
  check_apart(places);
}

}  // namespace ingot
