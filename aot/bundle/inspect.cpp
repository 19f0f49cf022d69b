#include "aot/bundle/inspect.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>
#include <set>

#include "aot/bundle/codes.h"
#include "aot/bundle/notes.h"
#include "ir/error.h"
#include "ir/index.h"

namespace ingot {
namespace {

using Json = nlohmann::ordered_json;

// ---- The JSON form, from which the others are made. ----

/// A constant, or an expression over the dimensions' names.
Json describe_extent(const BundleFile& file, const ingot_format_extent& extent) {
  if (extent.operations.count == 0) return extent.bound;
  constexpr std::array forms{"({} + {})", "{} * {}",     "({} / {})",
                             "({} % {})", "min({}, {})", "max({}, {})"};
  const auto dimensions = file.table<ingot_format_dimension>(INGOT_TABLE_DIMENSIONS);
  std::vector<std::string> stack;
  for (const auto& step :
       file.table<ingot_format_operation>(INGOT_TABLE_OPERATIONS, extent.operations)) {
    if (step.code == INGOT_PUSH_CONSTANT) {
      stack.push_back(std::to_string(step.value));
    } else if (step.code == INGOT_PUSH_DIMENSION && std::cmp_less(step.value, dimensions.size()) &&
               step.value >= 0) {
      stack.emplace_back(file.string(dimensions[step.value].name));
    } else if (step.code >= INGOT_ADD && step.code <= INGOT_MAX && stack.size() >= 2) {
      const std::string right = std::move(stack.back());
      stack.pop_back();
      stack.back() = fmt::format(fmt::runtime(forms[step.code - INGOT_ADD]), stack.back(), right);
    } else {
      fail("{}: damaged bundle: bad shape", file.name());
    }
  }
  return stack.back();
}

Json describe_tensors(const BundleFile& file, std::span<const ingot_format_tensor> tensors) {
  Json list = Json::array();
  for (const ingot_format_tensor& tensor : tensors) {
    const std::optional<DType> dtype = dtype_of_code(tensor.dtype);
    Json& json = list.emplace_back();
    json["name"] = file.string(tensor.name);
    json["dtype"] = dtype ? to_string(*dtype) : "unknown";
    json["shape"] = json["max_shape"] = Json::array();
    for (const auto& extent :
         file.table<ingot_format_extent>(INGOT_TABLE_EXTENTS, tensor.extents)) {
      json["shape"].push_back(describe_extent(file, extent));
      json["max_shape"].push_back(extent.bound);
    }
    json["bytes"] = tensor.max_bytes;
    if (tensor.scale != 0) {
      json["scale"] = tensor.scale;
      json["zero_point"] = tensor.zero_point;
    }
  }
  return list;
}

void describe_interface(const BundleFile& file, Json& json) {
  Json entries = Json::array();
  for (const auto& record : file.table<ingot_format_entry>(INGOT_TABLE_ENTRIES)) {
    const auto tensors = [&](const ingot_format_range& range) {
      return describe_tensors(file, file.table<ingot_format_tensor>(INGOT_TABLE_TENSORS, range));
    };
    entries.push_back({{"name", file.string(record.name)},
                       {"inputs", tensors(record.inputs)},
                       {"outputs", tensors(record.outputs)}});
  }
  json["inputs"] = entries[0]["inputs"];
  json["outputs"] = entries[0]["outputs"];
  json["entries"] = entries;
  json["states"] = describe_tensors(file, file.table<ingot_format_tensor>(INGOT_TABLE_STATES));
  json["dimensions"] = Json::array();
  for (const auto& record : file.table<ingot_format_dimension>(INGOT_TABLE_DIMENSIONS)) {
    json["dimensions"].push_back(
        {{"name", file.string(record.name)}, {"min", record.min}, {"max", record.max}});
  }
  json["metadata"] = Json::object();
  for (const auto& record : file.table<ingot_format_metadata>(INGOT_TABLE_METADATA)) {
    json["metadata"][file.string(record.name)] = file.string(record.value);
  }
}

/// One element a launch, in the order of the plans.
Json describe_launches(const BundleFile& file, const ingot_format_variant& variant,
                       const Notes& notes) {
  const auto kernels = file.table<ingot_format_kernel>(INGOT_TABLE_KERNELS, variant.kernels);
  const auto commands = file.table<ingot_format_command>(INGOT_TABLE_COMMANDS);
  const auto plans = file.table<ingot_format_plan>(INGOT_TABLE_PLANS, variant.plans);
  const std::vector<int64_t> trips = trip_counts(file);
  Json list = Json::array();
  for (size_t entry = 0; entry < plans.size(); ++entry) {
    const ingot_format_range& range = plans[entry].commands;
    for (uint32_t i = range.first; i < range.first + range.count; ++i) {
      if (commands[i].kind != INGOT_COMMAND_LAUNCH) continue;
      const ingot_format_kernel& kernel = kernels[commands[i].operand];
      Json& json = list.emplace_back();
      json["name"] = notes.commands[i].kernel;
      json["entry"] = entry;
      json["trips"] = trips[i];
      if (variant.backend == INGOT_BACKEND_CPU) {
        json["tiles"] = kernel.grid[0];
        json["code_offset"] = kernel.offset;
      } else {
        json["grid"] = kernel.grid;
        json["block"] = kernel.block;
        json["shared_bytes"] = kernel.shared_bytes;
      }
      json["flops"] = notes.commands[i].flops;
      json["bytes_moved"] = notes.commands[i].bytes_moved;
      json["sources"] = notes.commands[i].sources;
    }
  }
  return list;
}

const ingot_format_section& section_at(const BundleFile& file, const ingot_format_variant& variant,
                                       uint32_t slot) {
  return file.sections()[file.table<uint32_t>(INGOT_TABLE_INDICES, variant.sections)[slot]];
}

Json describe_variant(const BundleFile& file, const ingot_format_variant& variant,
                      const Notes& notes) {
  uint64_t arena = 0;
  uint64_t scratch = 0;
  for (const auto& plan : file.table<ingot_format_plan>(INGOT_TABLE_PLANS, variant.plans)) {
    arena = std::max(arena, plan.arena_bytes);
    scratch = std::max(scratch, plan.scratch_bytes);
  }
  uint64_t weights = 0;
  for (uint32_t slot = INGOT_SLOT_CONSTANTS; slot < variant.sections.count; ++slot) {
    weights += section_at(file, variant, slot).bytes;
  }
  Json needs = Json::array();
  for (const auto& need :
       file.table<ingot_format_requirement>(INGOT_TABLE_REQUIREMENTS, variant.requirements)) {
    needs.push_back(file.string(need.name));
  }
  if (variant.backend == INGOT_BACKEND_CUDA) needs.push_back(fmt::format("sm_{}", variant.level));
  const Json launches = describe_launches(file, variant, notes);
  const auto aligned = [](int64_t size) { return round_up(size, INGOT_ALIGNMENT); };
  return {{"target", file.string(variant.name)},
          {"backend", backend_name(variant.backend)},
          {"requires", needs},
          {"kernel_count", launches.size()},
          {"distinct_kernel_count", variant.kernels.count},
          {"read_image", 0},  // the format has buffers only
          {"gated_read_image", 0},
          {"arena_bytes", arena},
          {"scratch_bytes", scratch},
          {"state_bytes", variant.state_bytes},
          {"context_bytes", aligned(arena) + aligned(scratch) + variant.state_bytes},
          {"weight_bytes", weights},
          {"code_bytes", section_at(file, variant, INGOT_SLOT_CODE).bytes},
          {"kernels", launches}};
}

Json describe(const BundleFile& file) {
  const Notes notes = read_notes(file);
  Json json{
      {"format_version", file.header().version},
      {"file_bytes", file.bytes().size()},
      {"compressed", std::ranges::any_of(file.sections(), &ingot_format_section::compression)},
      {"signed", file.header().signature_bytes != 0}};
  describe_interface(file, json);
  json["provenance"] = notes.provenance;
  json["variants"] = Json::array();
  for (const auto& variant : file.table<ingot_format_variant>(INGOT_TABLE_VARIANTS)) {
    json["variants"].push_back(describe_variant(file, variant, notes));
  }
  return json;
}

// ---- The form for people. ----

std::string text_of(const Json& value) {
  return value.is_string() ? printable(value.get<std::string>()) : value.dump();
}

std::string join(const Json& list, std::string_view separator) {
  std::string text;
  for (const Json& item : list) text += std::string(text.empty() ? "" : separator) + text_of(item);
  return text;
}

std::string size_of(const Json& count) {
  const auto size = count.get<double>();
  if (size < 10'000) return fmt::format("{} B", count.dump());
  if (size < 1 << 20) return fmt::format("{:.1f} KiB", size / (1 << 10));
  return fmt::format("{:.1f} MiB", size / (1 << 20));
}

using Rows = std::vector<std::vector<std::string>>;

/// Indented, with the columns aligned.
std::string tabulate(const Rows& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) text += fmt::format("  {:<{}}", row[i], widths[i]);
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

void add_tensor_rows(Rows& rows, const char* role, const Json& tensors) {
  for (const Json& tensor : tensors) {
    rows.push_back(
        {role, text_of(tensor["name"]),
         fmt::format("{}[{}]", text_of(tensor["dtype"]), join(tensor["shape"], ", ")),
         (tensor["shape"] == tensor["max_shape"] ? "" : "up to ") + size_of(tensor["bytes"])});
    if (tensor.contains("scale")) {
      rows.back().push_back(fmt::format("scale {}, zero point {}", tensor["scale"].get<float>(),
                                        text_of(tensor["zero_point"])));
    }
  }
}

std::string show_interface(const Json& json) {
  std::string text;
  const auto add_block = [&](const std::string& title, const Rows& rows) {
    if (!rows.empty()) text += fmt::format("\n{}\n{}", title, tabulate(rows));
  };
  for (const Json& entry : json["entries"]) {
    Rows rows;
    add_tensor_rows(rows, "input", entry["inputs"]);
    add_tensor_rows(rows, "output", entry["outputs"]);
    add_block("entry point " + text_of(entry["name"]), rows);
  }
  Rows rows;
  add_tensor_rows(rows, "state", json["states"]);
  for (const Json& dimension : json["dimensions"]) {
    rows.push_back({"dimension", text_of(dimension["name"]),
                    text_of(dimension["min"]) + ".." + text_of(dimension["max"])});
  }
  add_block("kept between calls", rows);
  for (const char* key : {"metadata", "provenance"}) {
    rows.clear();
    for (const auto& item : json[key].items()) {
      const std::string value = text_of(item.value());
      rows.push_back({printable(item.key()),
                      fmt::format("{:.100}{}", value, value.size() > 100 ? "..." : "")});
    }
    add_block(key, rows);
  }
  return text;
}

std::string show_variant(const Json& variant, const Json& entries) {
  std::string text = fmt::format("\nvariant {}\n", text_of(variant["target"]));
  Rows facts;
  if (!variant["requires"].empty()) facts.push_back({"requires", join(variant["requires"], " ")});
  facts.push_back(
      {"read-only", fmt::format("{} of weights, {} of code", size_of(variant["weight_bytes"]),
                                size_of(variant["code_bytes"]))});
  facts.push_back(
      {"each context", fmt::format("{} of arena, {} of state, {} of scratch a thread",
                                   size_of(variant["arena_bytes"]), size_of(variant["state_bytes"]),
                                   size_of(variant["scratch_bytes"]))});
  facts.push_back(
      {"kernels", fmt::format("{} launches of {} distinct", text_of(variant["kernel_count"]),
                              text_of(variant["distinct_kernel_count"]))});
  text += tabulate(facts);
  if (variant["kernels"].empty()) return text;

  Rows rows{{"#", "kernel", "launch", "MFLOP", "source nodes"}};
  for (const Json& launch : variant["kernels"]) {
    std::string size =
        launch.contains("tiles")
            ? fmt::format("{} tile{}", text_of(launch["tiles"]), launch["tiles"] == 1 ? "" : "s")
            : fmt::format("grid {}, block {}", join(launch["grid"], "x"),
                          join(launch["block"], "x"));
    if (launch["trips"] != 1) size += fmt::format(", {} trips", text_of(launch["trips"]));
    const std::string entry =
        entries.size() > 1 ? text_of(entries[launch["entry"].get<size_t>()]["name"]) + ": " : "";
    rows.push_back({std::to_string(rows.size() - 1), entry + text_of(launch["name"]), size,
                    fmt::format("{:.2f}", launch["flops"].get<double>() / 1e6),
                    list_sources({.sources = launch["sources"].get<std::vector<std::string>>()})});
  }
  return text + "\n" + tabulate(rows);
}

std::string file_name_of(std::string target) {
  for (char& letter : target) {
    if (!std::isalnum(static_cast<unsigned char>(letter)) && letter != '_') letter = '-';
  }
  return target;
}

}  // namespace

std::string inspect_as_json(const BundleFile& file) {
  return describe(file).dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string inspect_as_text(const BundleFile& file) {
  const Json json = describe(file);
  std::string text =
      fmt::format("{}: {}{}{}\n", printable(file.name()), size_of(json["file_bytes"]),
                  json["compressed"] ? ", compressed" : "", json["signed"] ? ", signed" : "");
  text += show_interface(json);
  for (const Json& variant : json["variants"]) text += show_variant(variant, json["entries"]);
  return text;
}

void extract_code(const BundleFile& file, const std::string& folder) {
  const Notes notes = read_notes(file);
  make_folder(folder);
  std::set<std::string> taken;
  for (const auto& variant : file.table<ingot_format_variant>(INGOT_TABLE_VARIANTS)) {
    std::string stem = folder + "/" + file_name_of(file.string(variant.name));
    while (!taken.insert(stem).second) stem += "_";
    const std::string code = file.read(section_at(file, variant, INGOT_SLOT_CODE));
    if (variant.backend != INGOT_BACKEND_CPU) {
      write_file(stem + (variant.backend == INGOT_BACKEND_CUDA ? ".ptx" : ".cl"),
                 code.substr(0, code.find('\0')));
      continue;
    }
    std::set<std::string> lines;
    for (const Json& launch : describe_launches(file, variant, notes)) {
      lines.insert(fmt::format("{:08x} {}\n", launch["code_offset"].get<uint32_t>(),
                               text_of(launch["name"])));
    }
    std::string map;
    for (const std::string& line : lines) map += line;
    write_file(stem + ".bin", code);
    write_file(stem + ".map", map);
  }
}

void check_budgets(const BundleFile& file, const std::map<std::string, int64_t>& budgets) {
  const Json json = describe(file);
  std::set<std::string> keys;
  std::string excesses;
  const auto check = [&](const Json& counts, const std::string& owner) {
    for (const auto& item : counts.items()) {
      if (!item.value().is_number_integer()) continue;
      keys.insert(item.key());
      const auto budget = budgets.find(item.key());
      if (budget == budgets.end() || item.value().get<int64_t>() <= budget->second) continue;
      excesses += fmt::format("\n  {}{} is {}, above its budget of {}", owner, item.key(),
                              item.value().dump(), budget->second);
    }
  };
  check(json, "");
  for (const Json& variant : json["variants"]) check(variant, text_of(variant["target"]) + ": ");
  for (const auto& [key, limit] : budgets) {
    if (!keys.contains(key))
      fail("unknown budget '{}'\n  the counts are {}", key, join(keys, ", "));
  }
  if (!excesses.empty()) fail("{} is over budget:{}", file.name(), excesses);
}

}  // namespace ingot
