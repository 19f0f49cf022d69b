// Writes a program as a bundle. The same program and options always give the same bytes. Constants
// are packed and written one at a time, and the loader checks the result before anyone sees it.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "aot/bundle/bundle_file.h"
#include "ir/program.h"

namespace ingot {

struct WriteOptions {
  /// A zstd level for code, constants, state and notes; 0 leaves them usable where they lie.
  int compression = 0;
  /// Leaves out provenance, kernel names and source nodes.
  bool strip = false;
  /// Upper limits on counts of `inspect --json`, for every variant.
  std::map<std::string, int64_t> budgets;
};

/// Throws `Error` if it cannot, or a budget is exceeded, and then leaves an old file as it was.
BundleFile write_bundle(const Program& program, const std::string& path,
                        const WriteOptions& options = {});
/// The same in memory, for a `Session`.
BundleFile make_bundle(const Program& program, const WriteOptions& options = {});

}  // namespace ingot
