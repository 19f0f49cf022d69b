// The `run` and `bench` commands, apart from their command lines.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "aot/session/session.h"
#include "aot/session/tensor_source.h"
#include "aot/session/timing.h"

namespace ingot {

struct RunOptions {
  std::string bundle;
  SessionOptions session;
  std::string entry;                    // the first, if empty
  std::vector<std::string> inputs;      // NAME=FILE, or just FILE
  std::vector<std::string> dimensions;  // NAME=N
  std::string public_key_file;          // where `session.public_key` came from
  std::string output_folder;
  int64_t steps = 0;  // calls; 0 leaves it to the command
  bool device_io = false;
};

/// Writes the last call's outputs as output_K.npy, and lists them on standard output.
void run_bundle(const RunOptions& options);

struct BenchOptions {
  RunOptions run;
  double seconds = 1;  // how long to time, without `run.steps`
  int64_t warmup = 3;  // calls before that
  bool json = false;
  std::string trace;  // a file to write the profile to, as a trace
};

/// Whether to time another call.
inline bool needs_more(size_t done, const Stopwatch& watch, const BenchOptions& options) {
  constexpr size_t fewest = 5;
  if (options.run.steps > 0) return static_cast<int64_t>(done) < options.run.steps;
  return done < fewest || watch.milliseconds() < options.seconds * 1e3;
}

/// Times calls, and reports on standard output. With `run.session.profile`, a second set of calls
/// is then timed launch by launch.
void bench_bundle(const BenchOptions& options);

/// Floats in [-1, 1) and any bytes. Wider integers tend to be indices or masks, so they get 0 or 1.
Tensor seeded_tensor(DType dtype, const Dims& shape, uint64_t seed);
/// Sets the dimensions and reads the inputs that the options name. The others are seeded if that is
/// allowed, and are otherwise an `Error`.
PreparedCall prepare_call(Session& session, const RunOptions& options, bool seed_missing);
/// The same with these inputs in their place. `advice` says how to give one that is missing;
/// without any, that is seeded.
PreparedCall prepare_call(Session& session, const RunOptions& options, const TensorSources& sources,
                          std::optional<std::string_view> advice);
int entry_of(const Session& session, const RunOptions& options);
/// Every path that the options may have a command read.
std::vector<std::filesystem::path> files_read(const RunOptions& options);
/// Applies `check_outputs` to the output folder's files, and to a trace unless its path is empty.
void check_run_outputs(Session& session, const RunOptions& options, const std::string& trace);
/// Replaces no file until all are written.
void write_outputs(const std::vector<Tensor>& outputs, const std::string& folder);
/// Such as "cpu:x86-64-v3 on 2 threads". Says on standard error why it is not a better variant.
std::string announce_choice(Session& session);

}  // namespace ingot
