#include "aot/bundle/budget.h"

#include <algorithm>
#include <set>

#include "aot/bundle/description.h"
#include "ir/error.h"

namespace ingot {
namespace {

bool has_count(const Description& owner, const std::string& key) {
  return owner.contains(key) && owner[key].is_number_integer();
}

/// Launches are ranked by the sum of some of their own counts.
struct Ranking {
  std::string title;
  std::vector<std::string> keys;
  bool smallest_first = false;
};

Ranking ranking_for(const std::string& key) {
  if (key == "kernel_count" || key == "distinct_kernel_count")
    return {"the launches with the least arithmetic, in FLOP", {"flops"}, true};
  Ranking memory{"the launches with the most in use",
                 {"arena_bytes", "scratch_bytes", "state_bytes"}};
  if (key == "ram_bytes") memory.keys.emplace_back("stack_bytes");
  if (key == "ram_bytes" || key == "context_bytes") return memory;
  if (key == "file_bytes" || key == "flash_bytes")
    return {"the launches with the most weights and code", {"weight_bytes", "code_bytes"}};
  return {"the launches with the most", {key}};
}

std::string blame(const Description& variant, const std::string& key) {
  constexpr size_t most_shown = 5;
  const Ranking ranking = ranking_for(key);
  const Description& launches = variant["kernels"];
  std::vector<std::pair<int64_t, size_t>> ranked;
  for (size_t i = 0; i < launches.size(); ++i) {
    int64_t share = 0;
    for (const std::string& part : ranking.keys) share += launches[i].value(part, int64_t{0});
    if (ranking.smallest_first || share > 0)
      ranked.emplace_back(ranking.smallest_first ? share : -share, i);
  }
  if (ranked.empty()) return "no one launch is to blame\n";
  std::ranges::sort(ranked);
  ranked.resize(std::min(ranked.size(), most_shown));
  std::vector<std::vector<std::string>> rows;
  rows.reserve(ranked.size());
  for (const auto& [share, i] : ranked) {
    rows.push_back({"", "", std::to_string(std::abs(share)),
                    fmt::format("#{} {}", i, text_of(launches[i]["name"])),
                    sources_of(launches[i])});
  }
  return fmt::format("{}:\n{}", ranking.title, tabulate(rows));
}

/// What is wrong with a count of the bundle, or of one variant; nothing if it keeps its budget.
std::string breach(const Description& owner, const Budget& budget) {
  const auto count = owner[budget.key].get<int64_t>();
  if (budget.is_exact ? count == budget.limit : count <= budget.limit) return "";
  const bool is_variant = owner.contains("target");
  std::string text = fmt::format("  {}{} is {}, {} its {}budget of {}\n",
                                 is_variant ? text_of(owner["target"]) + ": " : "", budget.key,
                                 count, count > budget.limit ? "above" : "below",
                                 budget.is_exact ? "exact " : "", budget.limit);
  if (count < budget.limit) return text;
  if (is_variant) return text + "    " + blame(owner, budget.key);
  for (const Description& variant : owner["variants"])
    text += fmt::format("    in {}, {}", text_of(variant["target"]), blame(variant, budget.key));
  return text;
}

/// The bundle itself, or the variants, whose count a budget holds.
std::vector<const Description*> owners_of(const Description& bundle, const Budget& budget) {
  if (budget.target.empty() && has_count(bundle, budget.key)) return {&bundle};
  std::vector<const Description*> owners;
  std::set<std::string> keys;
  Description targets;
  const auto add_keys = [&](const Description& owner) {
    for (const auto& item : owner.items()) {
      if (item.value().is_number_integer()) keys.insert(item.key());
    }
  };
  if (budget.target.empty()) add_keys(bundle);
  for (const Description& variant : bundle["variants"]) {
    targets.push_back(variant["target"]);
    if (!budget.target.empty() && variant["target"] != budget.target) continue;
    add_keys(variant);
    if (has_count(variant, budget.key)) owners.push_back(&variant);
  }
  if (keys.empty()) {
    fail("a budget is for '{}', but the targets are {}", budget.target, join(targets, ", "));
  }
  if (owners.empty()) {
    fail("unknown budget '{}'\n  the counts are {}", budget.key, join(keys, ", "));
  }
  return owners;
}

}  // namespace

void check_budgets(const BundleFile& file, const Notes& notes, const std::vector<Budget>& budgets) {
  const Description bundle = describe(file, notes);
  std::string breaches;
  for (const Budget& budget : budgets) {
    for (const Description* owner : owners_of(bundle, budget)) breaches += breach(*owner, budget);
  }
  if (breaches.empty()) return;
  breaches.pop_back();
  fail("{} would break its budget:\n{}", file.name(), breaches);
}

}  // namespace ingot
