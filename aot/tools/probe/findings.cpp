#include "aot/tools/probe/findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

namespace ingot::probe {
namespace {

using Json = nlohmann::ordered_json;

/// Counts are exact, and timings get no more digits than they deserve.
Json number(double value) {
  if (value == std::floor(value) || value >= 100) return std::llround(value);
  return std::round(value * 100) / 100;
}

std::string value_text(const std::string& key, double value) {
  return key.ends_with("_bytes") ? bytes_text(std::llround(value)) : number(value).dump();
}

}  // namespace

bool Request::begins(std::string_view experiment) const {
  if (!only.empty() && std::ranges::count(only, experiment) == 0) return false;
  announce(experiment);
  return true;
}

void Curve::measure(int passes, const std::function<double(int64_t x)>& time, int64_t last) {
  constexpr double shortest = 1e-9;  // a coarse clock can give zero, which has no logarithm
  times.resize(xs.size(), std::numeric_limits<double>::infinity());
  for (int pass = 0; pass < passes; ++pass) {
    for (size_t i = 0; i < xs.size() && xs[i] <= last; ++i) {
      times[i] = std::clamp(time(xs[i]), shortest, times[i]);
    }
  }
}

std::optional<int64_t> Curve::marked(std::string_view key) const {
  const auto mark = std::ranges::find(marks, key, &Mark::key);
  return mark == marks.end() ? std::nullopt : std::optional(mark->at);
}

std::optional<double> Findings::figure(std::string_view key) const {
  const auto found = std::ranges::find(figures, key, &Figure::key);
  return found == figures.end() ? std::nullopt : found->value;
}

std::vector<int64_t> ladder(int64_t low, int64_t high, int parts) {
  std::vector<int64_t> rungs;
  for (int64_t octave = low; octave <= high; octave *= 2) {
    for (int64_t rung = octave; rung < 2 * octave && rung <= high; rung += octave / parts) {
      rungs.push_back(rung);
    }
  }
  return rungs;
}

std::string bytes_text(int64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (bytes < 1 << 10) return fmt::format("{} B", bytes);
  if (bytes < 1 << 20) return fmt::format("{:.4g} KiB", size / (1 << 10));
  return fmt::format("{:.4g} MiB", size / (1 << 20));
}

std::string as_text(const Findings& findings) {
  std::string text = fmt::format("{}\n\nMeasured\n", findings.device);
  for (const auto& [key, value, reported] : findings.figures) {
    const std::string found = value ? value_text(key, *value) : "no clear step";
    text += reported > 0 ? fmt::format("  {:26}{:16}reported: {}\n", key, found,
                                       value_text(key, static_cast<double>(reported)))
                         : fmt::format("  {:26}{}\n", key, found);
  }
  text += fmt::format("\nFor the compiler\n  {:26}{}\n", "base", findings.base);
  for (const auto& [key, values] : findings.settings) {
    text += fmt::format("  {:26}{}\n", key, fmt::join(values, ", "));
  }
  return text;
}

std::string as_profile(const Findings& findings) {
  Json profile{{"base", findings.base}};
  for (const auto& [key, values] : findings.settings) {
    profile[key] = values.size() == 1 ? Json(values[0]) : Json(values);
  }
  Json measured{{"device", findings.device}};
  Json unclear = Json::array();
  Json claims = Json::object();
  for (const auto& [key, value, reported] : findings.figures) {
    if (value) measured[key] = number(*value);
    if (!value) unclear.push_back(key);
    if (reported > 0) claims[key] = reported;
  }
  measured["no_clear_step"] = unclear;
  measured["reported"] = claims;
  profile["measured"] = measured;
  return profile.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace ingot::probe
