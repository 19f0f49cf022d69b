// A tuning table: what each way of computing a fused group was measured to cost. The same table
// always picks the same configurations, and never one that has once given a wrong result.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace ingot {

/// Times are relative to the cost model's own choice, which ran in turns with this one.
struct Measurement {
  bool is_wrong = false;
  bool is_rejected = false;  // the whole model gained nothing by the winners that included it
  int64_t samples = 0;
  double ratio = 1;           // the median
  double ratio_high = 1;      // the upper quartile
  double ratio_expected = 1;  // by the cost model
};

struct TunedProblem {
  std::string about;  // for people: a source node, and the cost model's choice
  std::map<std::string, Measurement> candidates;

  /// The fastest candidate that clearly beat the cost model's choice; empty if none did, or if it
  /// was rejected.
  std::string winner() const;
};

struct TuningTable {
  std::map<std::string, std::map<std::string, TunedProblem>> targets;  // by name, then by key

  const TunedProblem* find(const std::string& target, const std::string& key) const;
  bool has(const std::string& target, const std::string& key, const std::string& candidate) const;
  /// The result does not depend on the order in which tables are merged, or on how often.
  void merge(const TuningTable& other);
  std::string text() const;
};

/// All the files, merged. Throws `Error` with the path, the place and the cause.
TuningTable read_tuning_tables(const std::vector<std::string>& paths);
/// The same for one that is to be added to, and is empty if it does not exist yet.
TuningTable resume_tuning_table(const std::string& path);

}  // namespace ingot
