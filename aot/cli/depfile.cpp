#include "aot/cli/depfile.h"

#include <glob.h>

#include <optional>

#include "ir/error.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

/// Make takes brackets for a wildcard, and as themselves only if that matches nothing.
bool matches_another_file(const std::string& path) {
  glob_t found{};
  const bool matches = glob(path.c_str(), 0, nullptr, &found) == 0 &&
                       (found.gl_pathc > 1 || found.gl_pathv[0] != path);
  globfree(&found);
  return matches;
}

/// Make has no escape for some of these, and Ninja none for the others.
std::string_view unspellable_for(DepfileReader reader) {
  if (reader == DepfileReader::cmake_for_make) return R"(:;\|)";
  return reader == DepfileReader::cmake_for_ninja ? R"("#$&'*;<>?\^`|)" : R"("&'*;<=>?^`|)";
}

/// Why no spelling of the path means the same to each of its readers, if that is so.
std::optional<std::string> obstacle(const std::string& path, std::string_view unspellable) {
  for (size_t i = 0; i < path.size(); ++i) {
    const auto c = static_cast<unsigned char>(path[i]);
    if (c == '\n' || c == '\r') return "has a line break";
    if (c < ' ' || c == 0x7f) return "has a control character";
    if (unspellable.find(path[i]) != std::string_view::npos)
      return fmt::format("has a '{}'", path[i]);
    if (c == '\\' && path.find_first_of("#$:[", i) == i + 1)
      return fmt::format("has a backslash before '{}'", path[i + 1]);
  }
  if (path.starts_with('~')) return "begins with '~'";
  // Make takes `a(b)` for a member of an archive.
  if (path.find_last_of(" ):\\") == path.size() - 1)
    return fmt::format("ends with '{}'", path.back());
  if (path.find('[') != std::string::npos && matches_another_file(path))
    return "as a wildcard matches another file";
  return std::nullopt;
}

std::string escaped(const std::string& path, std::string_view unspellable, bool escapes_colons) {
  if (const auto reason = obstacle(path, unspellable)) {
    fail("a depfile cannot name '{}', which {}\n  the build system would misread it; rename it",
         path, *reason);
  }
  std::string text;
  size_t backslashes = 0;
  for (const char c : path) {
    if (c == ' ') text.append(backslashes, '\\');
    if (c == ' ' || c == '#' || (c == ':' && escapes_colons)) text += '\\';
    if (c == '$') text += '$';
    text += c;
    backslashes = c == '\\' ? backslashes + 1 : 0;
  }
  return text;
}

}  // namespace

std::string Depfile::rule(const std::string& target, const fs::path& model,
                          const std::vector<fs::path>& files) const {
  const bool is_direct = reader == DepfileReader::make_and_ninja;
  const std::string unspellable(unspellable_for(reader));
  // Make would take a target with '%' for a pattern. CMake names what is in its build folder
  // relatively, whatever the folders above are called.
  const auto in_build = [&](const std::string& file) {
    return escaped(file, is_direct ? unspellable + '%' : R"(;\)", is_direct);
  };
  std::string text = in_build(target) + ":";
  // CMake's rule depends on the model already. Its file of options stands in, since Ninja would
  // run a rule without prerequisites every time.
  if (!is_direct) text += " " + in_build(fs::absolute(path).replace_filename("options"));
  for (const fs::path& file : files) {
    if (!is_direct && file == model) continue;
    fs::path spelling = fs::absolute(file);
    // A relative target shows that the build runs here, so the folders above need no spelling.
    if (obstacle(spelling, unspellable) && fs::path(target).is_relative())
      spelling = file.is_relative() ? file : file.lexically_proximate(fs::current_path());
    text += " " + escaped(spelling, unspellable, is_direct);
  }
  return text + "\n";
}

}  // namespace ingot
