// What a launch records about itself, in a bundle that is made for tuning.
#pragma once

#include <cstdint>

namespace ingot {

/// In nanoseconds. They lie in the state, at the launch's last argument.
struct Timestamps {
  uint64_t start;  // of the first block
  uint64_t end;    // of the last one to end
};

}  // namespace ingot
