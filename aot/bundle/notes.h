// What a bundle records for people and tools, and the loader never reads.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "aot/bundle/bundle_file.h"

namespace ingot {

struct Program;

struct LaunchNote {
  std::string kernel;
  std::vector<std::string> sources;
  int64_t flops = 0;
  int64_t bytes_moved = 0;
  /// What it uses of its variant's counts, by their names in `inspect --json`.
  std::map<std::string, int64_t> shares;
  /// The arena's buffers that begin here: an offset, a size, and for how many launches they last.
  std::vector<std::array<int64_t, 3>> buffers;
};

struct Notes {
  std::map<std::string, std::string> provenance;
  std::vector<LaunchNote> commands;  // one for each in the manifest; a repeat's is empty
};

Notes notes_of(const Program& program);
/// As JSON.
std::string encode_notes(const Notes& notes);
/// A stripped bundle gives numbered kernels, and nothing else.
Notes read_notes(const BundleFile& file);

/// How often each command of the manifest runs in a call, if no loop ends early.
std::vector<int64_t> trip_counts(const BundleFile& file);

/// A user's text with control characters escaped, so that it is safe to show on a terminal.
std::string printable(std::string_view text);
/// The first few, and how many more there are.
std::string list_sources(const LaunchNote& note);

}  // namespace ingot
