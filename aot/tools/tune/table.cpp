#include "aot/tools/tune/table.h"

#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <tuple>

#include "aot/io/json.h"

namespace ingot {
namespace {

constexpr const char* format_name = "ingot-tuning";
constexpr int format_version = 1;

/// Of two measurements, a wrong result counts, then a rejection, then the longer one, then the less
/// flattering.
auto weight(const Measurement& m) {
  return std::tie(m.is_wrong, m.is_rejected, m.samples, m.ratio, m.ratio_high, m.ratio_expected);
}

double ratio_in(const json::Element& element) {
  if (!(element.number() > 0)) element.reject("a ratio must be above 0");
  return element.number();
}

Measurement parse_measurement(const json::Element& element) {
  Measurement m;
  if (const json::Element* wrong = element.find("wrong")) m.is_wrong = wrong->boolean();
  if (!m.is_wrong) {
    if (const json::Element* rejected = element.find("rejected"))
      m.is_rejected = rejected->boolean();
    m.samples = element["samples"].integer();
    m.ratio = ratio_in(element["ratio"]);
    m.ratio_high = ratio_in(element["ratio_high"]);
    m.ratio_expected = ratio_in(element["ratio_expected"]);
  }
  element.require_all_read();
  return m;
}

TuningTable parse_table(const json::Element& root) {
  root.require_format("tuning table", format_name, format_version);
  TuningTable table;
  for (const json::Element& target : root["targets"].members()) {
    for (const json::Element& entry : target.members()) {
      TunedProblem& problem = table.targets[target.key][entry.key];
      problem.about = entry["about"].text();
      for (const json::Element& candidate : entry["candidates"].members())
        problem.candidates[candidate.key] = parse_measurement(candidate);
      entry.require_all_read();
    }
  }
  root.require_all_read();
  return table;
}

nlohmann::json to_json(const Measurement& m) {
  if (m.is_wrong) return {{"wrong", true}};
  nlohmann::json all{{"samples", m.samples},
                     {"ratio", m.ratio},
                     {"ratio_high", m.ratio_high},
                     {"ratio_expected", m.ratio_expected}};
  if (m.is_rejected) all["rejected"] = true;
  return all;
}

}  // namespace

std::string TunedProblem::winner() const {
  std::string best;
  double least = 0.97;  // a smaller gain is as likely to be luck
  for (const auto& [name, m] : candidates) {
    if (m.is_wrong || m.ratio_high >= 1 || m.ratio >= least) continue;
    best = name;
    least = m.ratio;
  }
  return best.empty() || candidates.at(best).is_rejected ? std::string() : best;
}

const TunedProblem* TuningTable::find(const std::string& target, const std::string& key) const {
  const auto problems = targets.find(target);
  if (problems == targets.end()) return nullptr;
  const auto problem = problems->second.find(key);
  return problem == problems->second.end() ? nullptr : &problem->second;
}

bool TuningTable::has(const std::string& target, const std::string& key,
                      const std::string& candidate) const {
  const TunedProblem* problem = find(target, key);
  return problem && problem->candidates.contains(candidate);
}

void TuningTable::merge(const TuningTable& other) {
  for (const auto& [target, problems] : other.targets) {
    for (const auto& [key, theirs] : problems) {
      TunedProblem& ours = targets[target].try_emplace(key, theirs).first->second;
      ours.about = std::min(ours.about, theirs.about);
      for (const auto& [name, measurement] : theirs.candidates) {
        Measurement& kept = ours.candidates.try_emplace(name, measurement).first->second;
        if (weight(measurement) > weight(kept)) kept = measurement;
      }
    }
  }
}

std::string TuningTable::text() const {
  nlohmann::json all = nlohmann::json::object();
  for (const auto& [target, problems] : targets) {
    for (const auto& [key, problem] : problems) {
      nlohmann::json candidates = nlohmann::json::object();
      for (const auto& [name, m] : problem.candidates) candidates[name] = to_json(m);
      all[target][key] = {{"about", problem.about}, {"candidates", candidates}};
    }
  }
  const nlohmann::ordered_json document{
      {"format", format_name}, {"version", format_version}, {"targets", all}};
  return document.dump(1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

TuningTable read_tuning_tables(const std::vector<std::string>& paths) {
  TuningTable merged;
  for (const std::string& path : paths) {
    json::read_file(path, [&](const json::Element& root) { merged.merge(parse_table(root)); });
  }
  return merged;
}

TuningTable resume_tuning_table(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored) ? read_tuning_tables({path}) : TuningTable{};
}

}  // namespace ingot
