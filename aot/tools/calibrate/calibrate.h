// The `calibrate` command: runs a float model on samples, compiled for this machine's processor.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "aot/import/import.h"
#include "aot/session/session.h"

namespace ingot {

struct CalibrateOptions {
  std::string model;
  std::string samples;  // a folder
  std::string output;
  ImportOptions import;
  SessionOptions session;
  /// A layer stays in float if int8 there alone moves an output by more than this share.
  double tolerance = 0.05;
  std::vector<std::filesystem::path> other_inputs;  // which the table must not replace
};

/// Writes the table, and a summary on standard output. Shows progress on a terminal.
void calibrate(const CalibrateOptions& options);

}  // namespace ingot
