#include "aot/import/source/advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <ranges>
#include <set>

#include "aot/import/source/patterns.h"

namespace ingot {
namespace {

using Ports = std::vector<DeclaredInput>;

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool is_separator(unsigned char c) { return std::isalnum(c) == 0; }

/// The names with a `*` for the whole words that both end in, or else that both start with.
StatePair generalised(const std::string& input, const std::string& output) {
  const auto [a, b] =
      std::ranges::mismatch(input | std::views::reverse, output | std::views::reverse);
  const auto cut = std::find_if(a.base(), input.end(), is_separator);
  if (const auto length = input.end() - cut - 1; length > 0)
    return {input.substr(0, input.size() - length) + "*",
            output.substr(0, output.size() - length) + "*"};
  auto end = std::ranges::mismatch(input, output).in1;
  while (end != input.begin() && (end == input.end() || !is_separator(*end))) --end;
  const auto length = end - input.begin();
  if (length == 0) return {input, output};
  return {"*" + input.substr(length), "*" + output.substr(length)};
}

/// The axes along which an output is declared otherwise than an input. Nothing if it cannot be
/// that input's next value.
std::optional<std::vector<size_t>> changed_axes(const DeclaredInput& input,
                                                const DeclaredInput& output) {
  if (input.dtype != output.dtype || !input.dims || !output.dims ||
      input.dims->size() != output.dims->size())
    return std::nullopt;
  std::vector<size_t> changed;
  for (size_t i = 0; i < input.dims->size(); ++i) {
    const DeclaredDim& before = (*input.dims)[i];
    const DeclaredDim& after = (*output.dims)[i];
    if (before.size && after.size && before.size != after.size) return std::nullopt;
    if (!before.size && before.name != after.name) changed.push_back(i);
  }
  return changed;
}

/// What looks like state: patterns for it, and the lengths that grow from input to output.
struct Pairing {
  Pairing(const Ports& inputs, const Ports& outputs) {
    for (const DeclaredInput& input : inputs) {
      const auto is_named = [&](const char* word) { return contains(input.name, word); };
      if (!is_named("past") && !is_named("cache") && !is_named("state")) continue;
      const DeclaredInput* best = nullptr;
      size_t shortest = input.name.size();  // of the patterns, so the most is in common
      for (const DeclaredInput& output : outputs) {
        if (!changed_axes(input, output)) continue;
        const bool extends =
            output.name.starts_with(input.name) || output.name.ends_with(input.name);
        const size_t size = extends ? 0 : generalised(input.name, output.name).first.size();
        if (size >= shortest) continue;
        shortest = size;
        best = &output;
      }
      if (best && taken.insert(best->name).second) add(input, *best);
    }
  }

  void add(const DeclaredInput& input, const DeclaredInput& output) {
    if (input.dims && !input.dims->empty()) features.insert(input.dims->back().name);
    const auto covers = [&](const StatePair& pattern) {
      return paired_output(pattern, input.name) == output.name;
    };
    if (std::ranges::none_of(patterns, covers))
      patterns.push_back(generalised(input.name, output.name));
    for (const size_t i : changed_axes(input, output).value_or(std::vector<size_t>{}))
      grown.try_emplace((*input.dims)[i].name, (*output.dims)[i].name);
  }

  std::set<std::string> taken;     // outputs
  std::set<std::string> features;  // the names of the states' last dimensions
  std::vector<StatePair> patterns;
  std::map<std::string, std::string>
      grown;  // a dimension's name in the output, by that in the input
};

bool is_batch(const std::string& name, const Ports& inputs) {
  return contains(name, "batch") || std::ranges::all_of(inputs, [&](const DeclaredInput& input) {
           return input.dims && (input.dims->empty() ||
                                 (input.dims->size() > 2 && (*input.dims)[0].name == name));
         });
}

}  // namespace

std::string quoted_for_shell(const std::string& text) {
  const auto is_plain = [](char c) { return !is_separator(c) || contains("_.=+-/:", {&c, 1}); };
  if (std::ranges::all_of(text, is_plain)) return text;
  std::string quoted;
  for (const char c : text) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return "'" + quoted + "'";
}

std::string advise_flags(const std::vector<std::string>& unsized, const Ports& inputs,
                         const Ports& outputs, const ImportOptions& options) {
  const Pairing pairing(inputs, outputs);
  const auto past_of = [&](const std::string& total) {
    return std::ranges::find_if(pairing.grown, [&](const auto& pair) {
      return pair.second == total || contains(total, "mask");
    });
  };
  const auto tokens = std::ranges::find_if(unsized, [&](const std::string& name) {
    return !is_batch(name, inputs) && !pairing.grown.contains(name) &&
           past_of(name) == pairing.grown.end();
  });
  std::string text = "\n  give each a size, or a range to choose from at each call, as in";
  for (const std::string& name : unsized) {
    std::string size = is_batch(name, inputs)         ? "1"
                       : pairing.grown.contains(name) ? "0..511"
                                                      : "1..512";
    // Only the model's maker knows the size of a head.
    if (size == "1..512" && pairing.features.contains(name)) size = "N";
    if (const auto past = past_of(name); past != pairing.grown.end() && tokens != unsized.end())
      size = past->first + "+" + *tokens;
    text += "\n    --dim " + quoted_for_shell(name + "=" + size);
  }
  if (pairing.taken.empty() || !options.states.empty()) return text;
  text += fmt::format(
      "\n  to keep {} between calls, add",
      pairing.taken.size() == 1 ? "the state" : fmt::format("the {} states", pairing.taken.size()));
  for (const auto& [input, output] : pairing.patterns)
    text += "\n    --state " + quoted_for_shell(fmt::format("{}={}", input, output));
  return text;
}

}  // namespace ingot
