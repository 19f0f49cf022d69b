#include "aot/tools/tune/timings.h"

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "aot/io/files.h"
#include "ir/error.h"
#include "ir/gpu_costs.h"

namespace ingot {
namespace {

std::string header() {
  std::string line = "problem,candidate,launches,nanoseconds";
  for (const CostInfo& cost : gpu_costs()) line += fmt::format(",{}", cost.name);
  return line + "\n";
}

std::string row(const Trial& trial, const std::string& candidate, double nanoseconds,
                const std::vector<double>& terms) {
  std::string line =
      fmt::format("{},{},{},{:.0f}", trial.key, candidate, trial.launches, nanoseconds);
  for (const double term : terms)
    line += term == 0     ? ","
            : term < 1000 ? fmt::format(",{:.4g}", term)
                          : fmt::format(",{:.0f}", term);
  return line + "\n";
}

bool has_terms(const Trial& trial) {
  return trial.terms.size() == gpu_costs().size() && trial.usual_terms.size() == trial.terms.size();
}

}  // namespace

TimingsFile::TimingsFile(std::string path, const std::vector<Round>& rounds)
    : path_(std::move(path)), text_(header()) {
  const auto serves = [](const Round& round) {
    return round.is_table || std::ranges::any_of(round.trials, has_terms);
  };
  if (!rounds.empty() && std::ranges::none_of(rounds, serves))
    fail("--timings needs candidates for a GPU that is not a mobile one");
  std::error_code ignored;
  if (std::filesystem::exists(path_, ignored)) text_ = map_file(path_).text();
  if (!text_.starts_with(header()) || !text_.ends_with('\n'))
    fail("{}: this file has no timings for this version of the cost model", path_);
  std::istringstream lines(text_);
  for (std::string line; std::getline(lines, line);) {
    const size_t end = line.find(',', line.find(',') + 1);
    std::istringstream numbers(line.substr(end + 1));
    int launches = 0;
    char comma = 0;
    double nanoseconds = 0;
    if (numbers >> launches >> comma >> nanoseconds)
      nanoseconds_.emplace(line.substr(0, end), nanoseconds);
  }
  save();
}

void TimingsFile::add(const Trial& trial, double ratio, double usual_nanoseconds) {
  if (!has_terms(trial)) return;
  const auto [usual, is_new] =
      nanoseconds_.try_emplace(trial.key + "," + trial.usual, usual_nanoseconds);
  if (is_new) text_ += row(trial, trial.usual, usual->second, trial.usual_terms);
  text_ += row(trial, trial.candidate, ratio * usual->second, trial.terms);
}

void TimingsFile::save() const { write_file(path_, text_); }

}  // namespace ingot
