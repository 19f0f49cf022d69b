#include "aot/bundle/notes.h"

#include <nlohmann/json.hpp>

#include "ir/error.h"
#include "ir/program.h"

namespace ingot {

using Json = nlohmann::ordered_json;

std::string encode_notes(const Program& program) {
  Json commands = Json::array();
  for (const Variant& variant : program.variants) {
    for (const Plan& plan : variant.plans) {
      for (const Step& step : plan.steps) {
        Json& note = commands.emplace_back(Json::object());
        if (const auto* launch = std::get_if<Launch>(&step)) {
          note["kernel"] = variant.kernels.at(launch->kernel).name;
          note["sources"] = launch->sources;
          note["flops"] = launch->flops;
          note["bytes_moved"] = launch->bytes_moved;
        }
      }
    }
  }
  const Json notes{{"provenance", program.provenance}, {"commands", commands}};
  return notes.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Notes read_notes(const BundleFile& file) {
  Notes notes;
  for (const auto& command : file.table<ingot_format_command>(INGOT_TABLE_COMMANDS)) {
    notes.commands.push_back({.kernel = fmt::format("kernel_{}", command.operand)});
  }
  for (const ingot_format_section& section : file.sections()) {
    if (section.kind != INGOT_SECTION_NOTES) continue;
    try {
      const Json json = Json::parse(file.read(section));
      json.at("provenance").get_to(notes.provenance);
      for (size_t i = 0; i < notes.commands.size(); ++i) {
        const Json& note = json.at("commands").at(i);
        notes.commands[i] = {
            note.value("kernel", ""), note.value("sources", std::vector<std::string>()),
            note.value("flops", int64_t{0}), note.value("bytes_moved", int64_t{0})};
      }
    } catch (const Json::exception& problem) {
      fail("{}: damaged bundle: bad notes: {}", file.name(), problem.what());
    }
  }
  return notes;
}

std::vector<int64_t> trip_counts(const BundleFile& file) {
  const auto commands = file.table<ingot_format_command>(INGOT_TABLE_COMMANDS);
  std::vector<int64_t> trips(commands.size(), 1);
  for (size_t i = 0; i < commands.size(); ++i) {
    if (commands[i].kind != INGOT_COMMAND_REPEAT) continue;
    for (size_t k = i + 1; k <= i + commands[i].body && k < trips.size(); ++k) {
      if (__builtin_mul_overflow(trips[k], commands[i].operand, &trips[k])) trips[k] = INT64_MAX;
    }
  }
  return trips;
}

std::string printable(std::string_view text) {
  std::string shown;
  for (const unsigned char letter : text) {
    if (letter < ' ' || letter == 0x7f) {
      shown += fmt::format("\\x{:02x}", letter);
    } else {
      shown += static_cast<char>(letter);
    }
  }
  return shown;
}

std::string list_sources(const LaunchNote& note) {
  constexpr size_t most = 3;
  std::string list;
  for (size_t i = 0; i < std::min(most, note.sources.size()); ++i) {
    list += (i ? ", " : "") + printable(note.sources[i]);
  }
  if (note.sources.size() > most) list += fmt::format(" and {} more", note.sources.size() - most);
  return list;
}

}  // namespace ingot
