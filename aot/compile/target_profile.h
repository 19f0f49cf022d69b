// Target profiles in JSON: a built-in target with other sizes and limits. docs/targets.md has the
// format. A profile cannot add instructions, so whatever it says, the code is valid for its base.
#pragma once

#include <strings.h>

#include <algorithm>
#include <string>
#include <string_view>

#include "ir/target.h"

namespace ingot {

inline bool is_profile_path(std::string_view name) {
  constexpr std::string_view extension = ".json";
  return name.size() >= extension.size() && strncasecmp(&name[name.size() - extension.size()],
                                                        extension.data(), extension.size()) == 0;
}

/// A target as `--target` names it: a built-in one, "cpu" for the build machine's, or a profile's
/// path. A bad profile throws `Error` with the path and the cause.
Target resolve_target(const std::string& name);

/// The costs that a profile may set, and how they combine, as JSON. Throws `Error` for a target
/// that has none.
std::string describe_costs(const Target& target);

/// The most shared memory that a block has on any NVIDIA card of this compute capability, which
/// may be more than its portable target takes.
inline int64_t most_shared_bytes(int sm) {
  int64_t most = 0;
  for (const Target& target : known_targets()) {
    if (target.gpu.sm == sm) most = std::max(most, target.gpu.shared_bytes);
  }
  return most;
}

}  // namespace ingot
