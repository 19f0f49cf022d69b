#include "aot/tools/inspect/diff.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <map>

#include "aot/bundle/description.h"

namespace ingot {
namespace {

using Json = Description;

/// A change for each key whose value differs. One that is absent counts as null.
Json changes_between(const Json& before, const Json& after) {
  Json changes = Json::object();
  Json keys = before;
  keys.update(after);
  for (const auto& item : keys.items()) {
    const Json old_value = before.value(item.key(), Json());
    const Json new_value = after.value(item.key(), Json());
    if (old_value != new_value) changes[item.key()] = {{"before", old_value}, {"after", new_value}};
  }
  return changes;
}

Json without(Json object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) object.erase(key);
  return object;
}

/// All that is not a variant's, in one flat object.
Json facts_of(const Json& bundle) {
  Json facts = Json::object();
  for (const auto& item : bundle.items()) {
    if (item.value().is_primitive()) facts[item.key()] = item.value();
  }
  const auto add_tensors = [&](const std::string& role, const Json& tensors) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      const Json& tensor = tensors[i];
      std::string text = fmt::format("{} {}[{}]", text_of(tensor["name"]), text_of(tensor["dtype"]),
                                     join(tensor["shape"], ", "));
      if (tensor.contains("scale")) {
        text += fmt::format(", scale {}, zero point {}", tensor["scale"].get<float>(),
                            text_of(tensor["zero_point"]));
      }
      facts[fmt::format("{} {}", role, i)] = text;
    }
  };
  for (const Json& entry : bundle["entries"]) {
    add_tensors(text_of(entry["name"]) + ": input", entry["inputs"]);
    add_tensors(text_of(entry["name"]) + ": output", entry["outputs"]);
  }
  add_tensors("state", bundle["states"]);
  for (const Json& dimension : bundle["dimensions"]) {
    facts["dimension " + text_of(dimension["name"])] =
        text_of(dimension["min"]) + ".." + text_of(dimension["max"]);
  }
  facts["checks"] = bundle["checks"].size();
  for (const std::string group : {"metadata", "provenance"}) {
    for (const auto& item : bundle[group].items()) facts[group + " " + item.key()] = item.value();
  }
  return facts;
}

/// Launches are the same one if they compute the same nodes, or in a stripped bundle have the same
/// name. Several of a kind pair up in order.
Json compare_launches(const Json& before, const Json& after) {
  const auto identity = [](const Json& launch) {
    const Json& mark = launch["sources"].empty() ? launch["name"] : launch["sources"];
    return std::pair(launch["entry"].get<int>(), text_of(mark));
  };
  std::map<std::pair<int, std::string>, std::deque<size_t>> unpaired;
  for (size_t i = 0; i < before.size(); ++i) unpaired[identity(before[i])].push_back(i);
  std::vector<bool> is_kept(before.size());
  Json result{{"removed", Json::array()}, {"added", Json::array()}, {"changed", Json::array()}};
  for (const Json& launch : after) {
    std::deque<size_t>& candidates = unpaired[identity(launch)];
    if (candidates.empty()) {
      result["added"].push_back(launch);
      continue;
    }
    // These shift with every change to an earlier kernel.
    const Json changes =
        changes_between(without(before[candidates.front()], {"name", "code_offset"}),
                        without(launch, {"name", "code_offset"}));
    if (!changes.empty()) {
      result["changed"].push_back(
          {{"name", launch["name"]}, {"sources", launch["sources"]}, {"changes", changes}});
    }
    is_kept[candidates.front()] = true;
    candidates.pop_front();
  }
  for (size_t i = 0; i < before.size(); ++i) {
    if (!is_kept[i]) result["removed"].push_back(before[i]);
  }
  return result;
}

struct Side {
  const BundleFile& file;
  Json bundle = describe(file, read_notes(file));

  /// The bytes of a variant's sections, from one slot up to another.
  std::string contents(size_t variant, uint32_t first, uint32_t end) const {
    const auto& record = file.table<ingot_format_variant>(INGOT_TABLE_VARIANTS)[variant];
    std::string bytes;
    for (uint32_t slot = first; slot < std::min(end, record.sections.count); ++slot)
      bytes += file.read(file.section(record, slot));
    return bytes;
  }
};

Json compare_variants(const Side& before, size_t i, const Side& after, size_t k) {
  const Json& old_variant = before.bundle["variants"][i];
  const Json& new_variant = after.bundle["variants"][k];
  // Retrained weights change no count.
  Json contents = Json::array();
  const auto compare = [&](const char* name, uint32_t first, uint32_t end) {
    if (before.contents(i, first, end) != after.contents(k, first, end)) contents.push_back(name);
  };
  compare("code", INGOT_SLOT_CODE, INGOT_SLOT_CODE + 1);
  compare("initial state", INGOT_SLOT_STATE, INGOT_SLOT_STATE + 1);
  compare("weights", INGOT_SLOT_CONSTANTS, INGOT_MAX_VARIANT_SECTIONS);
  return {{"target", new_variant["target"]},
          {"changes",
           changes_between(without(old_variant, {"kernels"}), without(new_variant, {"kernels"}))},
          {"changed_contents", contents},
          {"kernels", compare_launches(old_variant["kernels"], new_variant["kernels"])}};
}

Json compare(const BundleFile& old_file, const BundleFile& new_file) {
  const Side before{old_file};
  const Side after{new_file};
  Json result{{"identical", std::ranges::equal(old_file.bytes(), new_file.bytes())},
              {"changes", changes_between(facts_of(before.bundle), facts_of(after.bundle))},
              {"removed_variants", Json::array()},
              {"added_variants", Json::array()},
              {"variants", Json::array()}};
  const auto by_target = [](const Json& variants) {
    std::map<std::string, size_t> positions;
    for (size_t i = 0; i < variants.size(); ++i) positions[variants[i]["target"]] = i;
    return positions;
  };
  std::map<std::string, size_t> removed = by_target(before.bundle["variants"]);
  std::map<std::string, size_t> added;
  for (const auto& [target, k] : by_target(after.bundle["variants"])) {
    if (const auto same = removed.extract(target)) {
      result["variants"].push_back(compare_variants(before, same.mapped(), after, k));
    } else {
      added[target] = k;
    }
  }
  if (removed.size() == 1 && added.size() == 1) {
    result["variants"].push_back(
        compare_variants(before, removed.begin()->second, after, added.begin()->second));
    return result;
  }
  for (const auto& [target, i] : removed) result["removed_variants"].push_back(target);
  for (const auto& [target, k] : added) result["added_variants"].push_back(target);
  return result;
}

// ---- The form for people. ----

std::string show_change(const Json& change) {
  const auto shown = [](const Json& value) {
    if (value.is_null()) return std::string("(none)");
    return value.is_array() ? "[" + join(value, " ") + "]" : fmt::format("{:.100}", text_of(value));
  };
  const Json& before = change["before"];
  const Json& after = change["after"];
  std::string text = shown(before) + " -> " + shown(after);
  if (before.is_number_integer() && after.is_number_integer())
    text += fmt::format(" ({:+})", after.get<int64_t>() - before.get<int64_t>());
  return text;
}

std::string show_changes(const Json& changes) {
  std::vector<std::vector<std::string>> rows;
  for (const auto& item : changes.items())
    rows.push_back({printable(item.key()), show_change(item.value())});
  return tabulate(rows);
}

std::string show_variant(const Json& variant) {
  std::string text = show_changes(variant["changes"]);
  if (!variant["changed_contents"].empty())
    text += fmt::format("  other bytes of {}\n", join(variant["changed_contents"], ", "));
  for (const auto& [mark, list] : {std::pair('-', "removed"), {'+', "added"}, {'~', "changed"}}) {
    for (const Json& launch : variant["kernels"][list]) {
      text += fmt::format("  {} {}  {}\n", mark, text_of(launch["name"]), sources_of(launch));
      const Json changes = launch.value("changes", Json::object());
      for (const auto& item : changes.items())
        text += fmt::format("      {} {}\n", item.key(), show_change(item.value()));
    }
  }
  return fmt::format("\nvariant {}{}\n{}", text_of(variant["target"]),
                     text.empty() ? ": the same" : "", text);
}

}  // namespace

std::string diff_as_json(const BundleFile& before, const BundleFile& after) {
  return compare(before, after).dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string diff_as_text(const BundleFile& before, const BundleFile& after) {
  const Json diff = compare(before, after);
  std::string text = printable(before.name()) + " -> " + printable(after.name());
  if (diff["identical"]) return text + ": identical\n";
  text += "\n" + show_changes(diff["changes"]);
  for (const Json& target : diff["removed_variants"])
    text += fmt::format("\nvariant {}: removed\n", text_of(target));
  for (const Json& target : diff["added_variants"])
    text += fmt::format("\nvariant {}: added\n", text_of(target));
  for (const Json& variant : diff["variants"]) text += show_variant(variant);
  return text;
}

}  // namespace ingot
