// The `explain` command: what a PTX register holds, in a bundle or in any .ptx file.
#pragma once

#include <climits>
#include <string>
#include <vector>

namespace ingot {

struct ExplainOptions {
  std::string file;
  std::string target;  // a bundle's variant; by default, its first in PTX
  std::string kernel;  // a name, a part of only one name, or a bundle's launch number
  std::string register_name;
  int line = 0;
  int depth = INT_MAX;
  std::vector<std::string> stops;
};

/// Throws `Error` for malformed PTX, and for a question that has no answer or several.
std::string explain(const ExplainOptions& options);

}  // namespace ingot
