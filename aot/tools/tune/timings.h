// The data that a GPU's costs are fitted to: a CSV file with a row for each timed candidate, and a
// column for each of its terms. scripts/fit_gpu_costs.py reads it.
#pragma once

#include <map>
#include <string>

#include "aot/tools/tune/trials.h"

namespace ingot {

class TimingsFile {
 public:
  /// Goes on from what the file has, if it exists. Throws `Error` if that is something else, or if
  /// there are trials and none has terms.
  TimingsFile(std::string path, const std::vector<Round>& rounds);

  /// A trial's time, as a share of the time that the cost model's choice took beside it.
  void add(const Trial& trial, double ratio, double usual_nanoseconds);
  void save() const;

 private:
  std::string path_;
  std::string text_;
  /// By "problem,candidate". One time serves all ratios to it, so that drift between rounds
  /// cancels.
  std::map<std::string, double> nanoseconds_;
};

}  // namespace ingot
