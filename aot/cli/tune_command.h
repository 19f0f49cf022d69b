// The `tune` command, apart from its command line.
#pragma once

#include <string>

#include "aot/cli/model_arguments.h"
#include "aot/tools/tune/tune.h"

namespace ingot {

struct TuneCommand {
  std::string model;
  std::string output;  // a bundle of candidates; without it, they are measured here
  ModelArguments arguments;
  MeasureOptions measuring;
  CandidateLimits limits;

  void run() const;
};

}  // namespace ingot
