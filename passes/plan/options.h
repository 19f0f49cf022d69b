// What a caller may ask of the passes.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "passes/schedule/writer/winograd_use.h"

namespace ingot {

/// How a family of targets has its memory and launches planned.
struct PlanRules {
  int64_t alignment;  // of every buffer in the arena and the state
  bool row_pipelines = false;
  bool winograd = false;          // its larger weights would not suit a microcontroller's flash
  bool ends_loops_early = false;  // where the loader reads a flag at no cost
  /// Groups are ordered for a small arena, results overlap operands, and row pipelines save RAM
  /// rather than time.
  bool saves_memory = false;
  bool images = false;           // tensors lie in images where they can
  bool merges_launches = false;  // independent kernels share one
  bool merges_siblings = false;  // only those of fuse/siblings.h do, and divide the device
  bool records_times = false;    // see plan/timestamps.h
};

/// A launch for which the generators offer several configurations.
struct Choice {
  std::string target;
  int entry;
  int step;             // of that entry's plan
  std::string source;   // one of the model's nodes that it computes
  std::string problem;  // the same text for launches that do the same work on like layouts
  std::vector<std::pair<std::string, double>> candidates;  // with their costs, cheapest first
  std::vector<std::vector<double>> terms{};                // of each, as in a `Candidate`
};

struct PassOptions {
  /// How far contractions may round their operands; by default, to the model's own dtypes.
  std::optional<Precision> precision;
  std::map<std::string, Precision> node_precisions;  // the exceptions to that, by source node
  WinogradUse winograd = WinogradUse::where_safe;
  /// Whether a microcontroller's arena has room for the inputs and outputs, which it reuses.
  bool io_in_arena = false;
  /// How many devices share the work, and the axis along which each named input is dealt out.
  int devices = 1;
  std::map<std::string, int64_t> shard_axes;
  /// May name another candidate than the cheapest. Any other answer leaves that one.
  std::function<std::string(const Choice&)> choose;
  /// Lets each choice be timed. Where launches overlap, they record their times in the state, and
  /// elsewhere none is merged with another.
  bool times_launches = false;
  /// For tests: use only the plain generator, or each kernel's n-th best configuration, counted
  /// round and round.
  bool generic_only = false;
  int configuration_rank = 0;
  /// For tests: make every row pipeline that is possible, whether or not it pays.
  bool all_row_pipelines = false;
  /// Is given the text of what each pass made.
  std::function<void(const std::string& name, const std::string& text)> dump;
};

}  // namespace ingot
