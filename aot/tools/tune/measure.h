// The half of tuning that needs the device and no compiler: checks and times a bundle of
// candidates.
#pragma once

#include <string>

#include "aot/tools/run/run.h"
#include "aot/tools/tune/table.h"

namespace ingot {

struct MeasureOptions {
  RunOptions run;  // its inputs are for its entry point; all others are seeded
  std::string table;
  std::string timings;  // a `TimingsFile`, or empty
  double seconds = 60;
};

struct MeasureSummary {
  int measured = 0;
  int wrong = 0;
  int left = 0;  // for want of time
};

/// Adds to the table what it lacks, until all is done or the time is up, and saves it after each
/// round. A round with a wrong result has all its candidates marked as wrong. That of a table's
/// winners reports their gain on standard output, and rejects them if there is none.
MeasureSummary measure_candidates(const BundleFile& file, const MeasureOptions& options);

void report_measured(const MeasureSummary& summary, const std::string& table);

/// The `measure` command.
void measure_bundle(const MeasureOptions& options);

}  // namespace ingot
