#include "aot/bundle/notes.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "ir/error.h"
#include "ir/program.h"

namespace ingot {
namespace {

using Json = nlohmann::ordered_json;

/// Bytes that several regions share count once.
int64_t covered_bytes(std::vector<Region> regions) {
  std::ranges::sort(regions, {}, &Region::offset);
  int64_t total = 0;
  int64_t end = 0;
  for (const Region& region : regions) {
    total += std::max<int64_t>(region.offset + region.bytes - std::max(end, region.offset), 0);
    end = std::max(end, region.offset + region.bytes);
  }
  return total;
}

/// For each step, the arena that its launch uses or that holds a value for a later one. Walks
/// backwards: a region waits from its last reader back to its first writer.
std::vector<int64_t> arena_in_use(const Plan& plan, const Variant& variant) {
  std::vector<int64_t> in_use(plan.steps.size());
  std::vector<Region> waiting;
  for (size_t step = plan.steps.size(); step-- > 0;) {
    const auto* launch = std::get_if<Launch>(&plan.steps[step]);
    if (launch == nullptr) continue;
    std::vector<Region> present = waiting;
    std::vector<Region> read;
    for (size_t i = 0; i < launch->arguments.size(); ++i) {
      const Region& own = launch->arguments[i];
      if (own.space != Space::arena) continue;
      present.push_back(own);
      if (variant.kernels.at(launch->kernel).parameters.at(i).reads) {
        read.push_back(own);
        continue;
      }
      std::erase_if(waiting, [&](const Region& other) {
        return other.offset < own.offset + own.bytes && own.offset < other.offset + other.bytes;
      });
    }
    waiting.insert(waiting.end(), read.begin(), read.end());
    in_use[step] = covered_bytes(std::move(present));
  }
  return in_use;
}

std::map<std::string, int64_t> shares_of(const Launch& launch, const Variant& variant) {
  std::map<std::string, int64_t> shares;
  for (const Region& region : launch.arguments) {
    if (region.space == Space::state) shares["state_bytes"] += region.bytes;
    if (region.space == Space::constants)
      shares["weight_bytes"] += variant.constants.at(region.index).byte_size();
  }
  const Kernel& kernel = variant.kernels.at(launch.kernel);
  if (kernel.scratch_bytes != 0) shares["scratch_bytes"] = kernel.scratch_bytes;
  const Code& code = variant.code;
  if (variant.target.is_gpu()) {
    // A kernel's text runs from its name to the brace that closes it, at the start of a line.
    const size_t start = code.bytes.find(" " + kernel.name + "(");
    const size_t end = code.bytes.find("\n}", start);
    if (end != std::string::npos) shares["code_bytes"] = static_cast<int64_t>(end - start);
  } else {
    const int64_t start = code.entries.at(launch.kernel);
    int64_t end = std::ssize(code.bytes);
    for (const int64_t entry : code.entries) end = entry > start ? std::min(end, entry) : end;
    shares["code_bytes"] = end - start;
  }
  return shares;
}

}  // namespace

Notes notes_of(const Program& program) {
  Notes notes{program.provenance};
  for (const Variant& variant : program.variants) {
    for (const Plan& plan : variant.plans) {
      const std::vector<int64_t> arena = arena_in_use(plan, variant);
      for (size_t i = 0; i < plan.steps.size(); ++i) {
        LaunchNote& note = notes.commands.emplace_back();
        const auto* launch = std::get_if<Launch>(&plan.steps[i]);
        if (launch == nullptr) continue;
        note = {variant.kernels.at(launch->kernel).name, launch->sources, launch->flops,
                launch->bytes_moved, shares_of(*launch, variant)};
        note.shares["arena_bytes"] = arena[i];
      }
    }
  }
  return notes;
}

std::string encode_notes(const Notes& notes) {
  Json commands = Json::array();
  for (const LaunchNote& note : notes.commands) {
    commands.push_back(note.kernel.empty() ? Json::object()
                                           : Json{{"kernel", note.kernel},
                                                  {"sources", note.sources},
                                                  {"flops", note.flops},
                                                  {"bytes_moved", note.bytes_moved},
                                                  {"shares", note.shares}});
  }
  const Json json{{"provenance", notes.provenance}, {"commands", commands}};
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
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
        notes.commands[i] = {note.value("kernel", ""),
                             note.value("sources", std::vector<std::string>()),
                             note.value("flops", int64_t{0}), note.value("bytes_moved", int64_t{0}),
                             note.value("shares", std::map<std::string, int64_t>())};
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
