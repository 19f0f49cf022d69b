// Target profiles in JSON: a built-in target with other sizes and limits. docs/targets.md has the
// format. A profile cannot add instructions, so whatever it says, the code is valid for its base.
#pragma once

#include <string>
#include <string_view>

#include "ir/target.h"

namespace ingot {

inline bool is_profile_path(std::string_view name) { return name.ends_with(".json"); }

/// Throws `Error` with the path and the cause. Unknown keys are errors.
Target read_profile(const std::string& path);

}  // namespace ingot
