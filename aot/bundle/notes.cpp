#include "aot/bundle/notes.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "aot/bundle/image_reads.h"
#include "aot/bundle/lifetimes.h"
#include "ir/error.h"
#include "ir/program.h"

namespace ingot {
namespace {

using Json = nlohmann::ordered_json;

std::map<std::string, int64_t> shares_of(const Launch& launch, const Variant& variant) {
  std::map<std::string, int64_t> shares;
  for (const Region& region : launch.arguments) {
    if (region.space == Space::state) shares["state_bytes"] += region.bytes;
    if (region.space == Space::constants)
      shares["weight_bytes"] += variant.constants.at(region.index).byte_size();
    if (region.space == Space::image) {
      const Image& image = variant.images.at(region.index);
      shares[image.constant ? "weight_bytes" : "image_bytes"] += image.byte_size();
    }
  }
  const Kernel& kernel = variant.kernels.at(launch.kernel);
  if (kernel.scratch_bytes != 0) shares["scratch_bytes"] = kernel.scratch_bytes;
  if (!variant.images.empty()) {
    const auto [all, gated] = count_image_reads(kernel);
    shares.insert({{"read_image", all}, {"gated_read_image", gated}});
  }
  const Code& code = variant.code;
  if (variant.target.cpu.microcontroller && !code.stacks.empty())
    shares["stack_bytes"] = code.stacks.at(launch.kernel);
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
      const std::vector<Lifetime> lifetimes = arena_lifetimes(plan, variant);
      int number = 0;
      for (const Step& step : plan.steps) {
        LaunchNote& note = notes.commands.emplace_back();
        const auto* launch = std::get_if<Launch>(&step);
        if (launch == nullptr) continue;
        note = {variant.kernels.at(launch->kernel).name, launch->sources, launch->flops,
                launch->bytes_moved, shares_of(*launch, variant)};
        note.shares["arena_bytes"] = bytes_in_use(lifetimes, number);
        for (const auto& [offset, bytes, first, last] : lifetimes) {
          if (first == number) note.buffers.push_back({offset, bytes, last - first + 1});
        }
        ++number;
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
                                                  {"shares", note.shares},
                                                  {"buffers", note.buffers}});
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
                             note.value("flops", int64_t{0}),
                             note.value("bytes_moved", int64_t{0}),
                             note.value("shares", std::map<std::string, int64_t>()),
                             note.value("buffers", std::vector<std::array<int64_t, 3>>())};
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
