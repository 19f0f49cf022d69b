// Limits on the counts of `inspect --json`, which fail a build and say which kernels are to blame.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "aot/bundle/notes.h"

namespace ingot {

struct Budget {
  std::string key;
  int64_t limit = 0;
  bool is_exact = false;  // so that a gain must be recorded too
  std::string target;     // empty for every variant
};

/// Throws `Error` with every budget that is broken, or that names no count or variant.
void check_budgets(const BundleFile& file, const Notes& notes, const std::vector<Budget>& budgets);

}  // namespace ingot
