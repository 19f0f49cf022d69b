// Compiles a case for one target, runs it with its working memory full of NaNs, and compares every
// call's results with the evaluator's.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "aot/session/session.h"
#include "ir/target.h"
#include "tests/random/case.h"

namespace ingot::testing {

/// How far a case is taken. To assemble is to give the PTX to ptxas.
enum class Action : uint8_t { compile, assemble, run };

struct Setup {
  Target target;
  std::string device;
  Action action = Action::run;
  std::string preferred;                     // the start of the names of the configurations to rank
  mutable std::shared_ptr<Session> session;  // the last one
  bool dump = false;                         // prints what each pass made
};

/// Stands for the generic generator in a list of configuration ranks.
constexpr int generic_rank = -1;

struct Failure {
  int rank;
  std::string message;
};

/// The first failure. A rank that gives the same code as an earlier one is not run again.
std::optional<Failure> check(const Case& subject, const std::vector<int>& ranks,
                             const Setup& setup);

/// What this machine lacks for the setup, if anything. Asks the drivers themselves, so that a fault
/// in the loader cannot pass for a missing device.
std::optional<std::string> missing_for(const Setup& setup);

}  // namespace ingot::testing
