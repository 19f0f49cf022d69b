// The half of tuning that needs the compiler: making candidates, and following a table.
#pragma once

#include "aot/compile/compile.h"
#include "aot/tools/tune/measure.h"
#include "aot/tools/tune/table.h"

namespace ingot {

/// For each target, by key, whether an entry of a table has applied to any launch.
struct TableUse {
  std::map<std::string, std::map<std::string, bool>> applies;

  /// A line for each target with entries that have not.
  std::string report() const;
};

/// Makes the compiler take a table's winners, and the cost model's choice for all else. `use`, if
/// given, is kept up to date while the options are in use.
void follow_table(TuningTable table, CompileOptions& options, TableUse* use = nullptr);

struct CandidateLimits {
  int each = 12;    // of a problem's candidates, the best so many by the cost model
  int rounds = 12;  // for each target in one bundle
};

/// A program for `measure_candidates`, with the candidates that `known` lacks. If it lacks none,
/// the program has its winners, to be judged together.
Program compile_candidates(const Model& model, const CompileOptions& options,
                           const TuningTable& known, const CandidateLimits& limits);

/// Compiles and measures candidates until none or no time is left. Then judges the table's winners
/// together.
void tune_here(const Model& model, const CompileOptions& options, const MeasureOptions& measuring,
               CandidateLimits limits);

}  // namespace ingot
