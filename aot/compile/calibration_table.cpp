#include "aot/compile/calibration_table.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "aot/io/json.h"
#include "aot/io/text.h"

namespace ingot {
namespace {

constexpr const char* format_name = "ingot-calibration";
constexpr int format_version = 1;

std::string as_json(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string as_json(double number) { return fmt::format("{:.4g}", number); }

std::string as_json(const Range& range) {
  return fmt::format("[{:.4g}, {:.4g}]", range.low, range.high);
}

template <class Value>
std::string as_json(const std::map<std::string, Value>& by_name) {
  std::vector<std::string> lines;
  lines.reserve(by_name.size());
  for (const auto& [name, value] : by_name)
    lines.push_back(fmt::format("\n  {}: {}", as_json(name), as_json(value)));
  return fmt::format("{{{}{}}}", fmt::join(lines, ","), lines.empty() ? "" : "\n ");
}

std::string as_json(const std::vector<float>& numbers) {
  return fmt::format("[{:.4g}]", fmt::join(numbers, ", "));
}

/// With a line for each array, so that a change shows which layers it touches.
std::string as_json(const CalibrationTable::Activation& activation) {
  std::vector<std::string> names;
  names.reserve(activation.layers.size());
  for (const std::string& name : activation.layers) names.push_back(as_json(name));
  const auto& [steps, zero_point, means] = activation.ranges;
  const std::string result_of =
      activation.result_of ? fmt::format("\n   \"result_of\": {},", as_json(*activation.result_of))
                           : "";
  return fmt::format(
      "\n  {{{}\n   \"layers\": [{}],\n   \"zero_point\": {},\n   \"steps\": {},\n"
      "   \"means\": {}\n  }}",
      result_of, fmt::join(names, ", "), zero_point, as_json(steps), as_json(means));
}

std::map<std::string, double> numbers_by_name(const json::Element& object) {
  std::map<std::string, double> numbers;
  for (const json::Element& member : object.members()) numbers[member.key] = member.number();
  return numbers;
}

Range parse_range(const json::Element& element) {
  std::vector<double> ends;
  for (const json::Element& end : element.items()) ends.push_back(end.number());
  if (ends.size() != 2 || !(ends[0] <= ends[1])) element.reject("expected [least, greatest]");
  return {ends[0], ends[1]};
}

CalibrationTable::Activation parse_activation(const json::Element& element,
                                              std::set<std::string>& names) {
  CalibrationTable::Activation activation;
  for (const json::Element& name : element["layers"].items()) {
    if (!names.insert(name.text()).second) name.reject("this layer is listed twice");
    activation.layers.push_back(name.text());
  }
  if (const json::Element* name = element.find("result_of")) activation.result_of = name->text();
  auto& [steps, zero_point, means] = activation.ranges;
  zero_point = static_cast<int>(element["zero_point"].integer(0, 255));
  for (const json::Element& step : element["steps"].items()) {
    if (!(step.number() >= 1e-37 && step.number() <= 1e37))
      step.reject("a step must be from 1e-37 to 1e37");
    steps.push_back(static_cast<float>(step.number()));
  }
  for (const json::Element& mean : element["means"].items()) {
    if (!(std::abs(mean.number()) <= std::numeric_limits<float>::max()))
      mean.reject("a mean must fit f32");
    means.push_back(static_cast<float>(mean.number()));
  }
  if (means.size() != steps.size()) element["means"].reject("there must be one for each step");
  element.require_all_read();
  return activation;
}

CalibrationTable parse_table(const json::Element& root) {
  root.require_format("calibration table", format_name, format_version);
  CalibrationTable table;
  const std::string& hash = root["model_hash"].text();
  const char* end = hash.data() + hash.size();
  if (hash.size() != 16 || std::from_chars(hash.data(), end, table.model_hash, 16).ptr != end)
    root["model_hash"].reject("expected 16 hexadecimal digits");
  table.samples = root["samples"].integer();
  table.error = root["error"].number();
  table.float_layers = numbers_by_name(root["float_layers"]);
  table.peaks = numbers_by_name(root["peaks"]);
  if (const json::Element* ports = root.find("ports")) {
    for (const json::Element& port : ports->members()) table.ports[port.key] = parse_range(port);
  }
  std::set<std::string> names;
  for (const json::Element& activation : root["activations"].items())
    table.activations.push_back(parse_activation(activation, names));
  root.require_all_read();
  return table;
}

}  // namespace

std::string CalibrationTable::text() const {
  std::vector<std::string> entries;
  entries.reserve(activations.size());
  for (const Activation& activation : activations) entries.push_back(as_json(activation));
  return fmt::format(
      "{{\n \"format\": \"{}\",\n \"version\": {},\n \"model_hash\": \"{:016x}\",\n"
      " \"samples\": {},\n \"error\": {:.4g},\n \"float_layers\": {},\n \"peaks\": {},\n"
      " \"ports\": {},\n \"activations\": [{}\n ]\n}}\n",
      format_name, format_version, model_hash, samples, error, as_json(float_layers),
      as_json(peaks), as_json(ports), fmt::join(entries, ","));
}

CalibrationTable read_calibration_table(const std::string& path) {
  CalibrationTable table;
  json::read_file(path, [&](const json::Element& root) { table = parse_table(root); });
  return table;
}

std::string name_in_table(const std::string& name) {
  return nlohmann::json::parse(as_json(name)).get<std::string>();
}

float rounded_for_table(double value) {
  return static_cast<float>(parse_number<double>(fmt::format("{:.4g}", value)).value_or(value));
}

}  // namespace ingot
