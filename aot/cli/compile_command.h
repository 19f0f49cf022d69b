// The `compile` and `targets` commands, apart from their command lines.
#pragma once

#include <string>
#include <vector>

#include "aot/cli/depfile.h"
#include "aot/cli/model_arguments.h"

namespace ingot {

struct CompileCommand {
  std::string model;
  std::string output;
  ModelArguments arguments;
  std::vector<std::string> budgets;
  std::vector<std::string> metadata;
  Depfile depfile;
  int compression = 0;
  bool strip = false;
  bool cubin = false;

  /// Shows progress, and a summary, if standard error is a terminal.
  void run() const;
};

void list_targets();

}  // namespace ingot
