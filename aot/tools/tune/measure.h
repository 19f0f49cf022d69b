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
/// round. A round with a wrong result has all its candidates marked as wrong.
MeasureSummary measure_candidates(const BundleFile& file, const MeasureOptions& options);

void report_measured(const MeasureSummary& summary, const std::string& table);

/// Checks a bundle's variant against one of another bundle, and gives its time for a call of each
/// entry point as a share of the other's. Throws `Error` if their results differ.
double time_against(const BundleFile& tuned, const BundleFile& plain, const std::string& target,
                    double tolerance, const RunOptions& options);

/// The `measure` command.
void measure_bundle(const MeasureOptions& options);

}  // namespace ingot
