// Matches the reports of `ingot bench --json` to the launches of a bundle.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "aot/bundle/description.h"

namespace ingot {

struct LaunchTime {
  double milliseconds = 0;
  double gflops = 0;
  double gigabytes_a_second = 0;
};

struct Timing {
  std::string device;
  double median_ms = 0;
  std::optional<size_t> entry;            // known only from a profile
  std::map<size_t, LaunchTime> launches;  // by their numbers in the variant

  std::string summary() const;
};

/// A list for each variant of `bundle`. Throws `Error` for a file that is no such report, is of
/// other kernels, or profiles an entry point that an earlier file did.
std::vector<std::vector<Timing>> read_timings(const Description& bundle,
                                              const std::vector<std::string>& paths);

}  // namespace ingot
