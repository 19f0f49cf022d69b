// What a bundle of candidates says about itself. Each target has a variant of its own name, with
// the cost model's choices, and further variants in which many launches each try another candidate.
#pragma once

#include <string>
#include <vector>

#include "aot/bundle/bundle_file.h"

namespace ingot {

struct Trial {
  int entry = 0;
  int step = 0;  // of that entry's plan
  std::string key;
  std::string about;
  std::string candidate;
  double ratio_expected = 1;
  // For fitting a GPU's costs.
  int launches = 1;  // of this problem in the model
  std::vector<double> terms;
  std::string usual;  // the cost model's choice
  std::vector<double> usual_terms;
};

struct Round {
  std::string target;
  std::string variant;
  double tolerance = 0;  // for its results, against those of the target's own variant
  std::vector<Trial> trials;
  bool has_timestamps = false;  // see ir/timestamps.h
  bool is_table = false;        // its trials are a table's winners, to be judged together
};

/// The key in the bundle's metadata.
inline constexpr const char* rounds_key = "ingot.rounds";

std::string to_metadata(const std::vector<Round>& rounds);
/// Throws `Error` unless it is a bundle of candidates.
std::vector<Round> read_rounds(const BundleFile& file);

}  // namespace ingot
