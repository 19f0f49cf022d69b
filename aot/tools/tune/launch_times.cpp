#include "aot/tools/tune/launch_times.h"

#include <algorithm>
#include <cstring>

#include "ir/error.h"
#include "ir/timestamps.h"

namespace ingot {
namespace {

/// A launch takes less than this to start. A longer gap before it is other work: the host's, or a
/// loop's earlier trips.
constexpr uint64_t longest_start = 3000;

Timestamps timestamps_of(const BundleFile& file, const ingot_format_command& launch,
                         std::span<const std::byte> state) {
  const auto arguments = file.table<ingot_format_argument>(INGOT_TABLE_ARGUMENTS, launch.arguments);
  Timestamps times{};
  if (arguments.empty() || arguments.back().space != INGOT_SPACE_STATE)
    fail("{}: damaged bundle: a launch has no timestamps", file.name());
  const uint64_t offset =
      arguments.back().offset_low | (uint64_t{arguments.back().offset_high} << 32);
  if (offset + sizeof times > state.size())
    fail("{}: damaged bundle: a launch's timestamps lie outside the state", file.name());
  std::memcpy(&times, &state[offset], sizeof times);
  return times;
}

}  // namespace

std::vector<double> launch_times(const BundleFile& file, const ingot_format_plan& plan,
                                 std::span<const std::byte> state) {
  std::vector<double> times;
  uint64_t done = 0;
  for (const auto& command :
       file.table<ingot_format_command>(INGOT_TABLE_COMMANDS, plan.commands)) {
    double& own = times.emplace_back();
    if (command.kind != INGOT_COMMAND_LAUNCH) continue;
    const auto [start, end] = timestamps_of(file, command, state);
    if (end <= done) continue;
    own = static_cast<double>(end - std::max(done, start - longest_start));
    done = end;
  }
  return times;
}

}  // namespace ingot
