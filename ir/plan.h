// The plan of one entry point on one target: where every buffer lies, and which kernels run on
// them. Running the steps in order is right, and so is any order that respects the dependencies.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace ingot {

enum class Space : uint8_t {
  constants,  // `index` names one of the variant's constants
  state,
  arena,
  input,  // `index` names the caller's tensor
  output,
  dims,    // the current value of each symbol, as i32
  image,   // `index` names one of the variant's images
  status,  // an i32: zero, or one more than the position in `Program::failures` of a failed check
};

/// Bytes within a space.
struct Region {
  Space space = Space::arena;
  int index = 0;
  int64_t offset = 0;  // always 0 for inputs, outputs, dims and the status
  int64_t bytes = 0;
};

struct Launch {
  int kernel = 0;
  std::vector<Region> arguments;  // one for each of the kernel's parameters
  /// The earlier steps to wait for. All are launches, and no repeat begins or ends in between.
  std::vector<int> after;
  /// For workers that walk the steps in order: all earlier launches must finish before this one.
  bool barrier = false;

  std::vector<std::string> sources;  // the model's nodes that it computes
  int64_t flops = 0;
  int64_t bytes_moved = 0;
};

/// Runs the next `length` steps `count` times, with all work finished before each trip and after
/// the last.
struct Repeat {
  int64_t count = 0;
  int length = 0;
  /// An arena byte. Once it is zero as a trip begins, the remaining trips would change nothing.
  std::optional<int64_t> flag;
};

using Step = std::variant<Launch, Repeat>;

struct Plan {
  std::vector<Step> steps;
  int64_t arena_bytes = 0;
  int64_t scratch_bytes = 0;  // for each CPU worker
  /// Where in the arena the caller may keep each input, and then each output. Empty if it may not.
  std::vector<int64_t> port_offsets;
};

}  // namespace ingot
