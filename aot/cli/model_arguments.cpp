#include "aot/cli/model_arguments.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <memory>
#include <set>

#include "aot/compile/target_profile.h"
#include "aot/io/files.h"
#include "aot/io/tensor_file.h"
#include "aot/io/text.h"
#include "aot/tools/tune/tune.h"
#include "ir/error.h"

namespace ingot {
namespace {

/// An option's NAME=VALUE. Names may hold '=' themselves, so it splits at the last one.
struct Assignment {
  std::string option;
  std::string form;
  std::string text;
  size_t split = text.rfind('=');

  [[noreturn]] void reject() const {
    throw UsageError(fmt::format("{} {}: expected {}", option, text, form));
  }

  std::string name() const {
    if (split == 0 || split == std::string::npos) reject();
    return text.substr(0, split);
  }

  std::string value() const { return text.substr(name().size() + 1); }

  /// The value as numbers that are not negative, with a separator between them.
  std::vector<int64_t> numbers(std::string_view separator) const {
    std::vector<int64_t> result;
    if (value().empty()) return result;
    for (const std::string& part : split_text(value(), separator)) {
      result.push_back(parse_number(part).value_or(-1));
      if (result.back() < 0) reject();
    }
    return result;
  }
};

bool names_a_file(const std::string& value) {
  std::error_code ignored;
  return value.ends_with(".npy") || value.ends_with(".pb") ||
         std::filesystem::is_regular_file(value, ignored);
}

/// A path may hold '=' too, so an earlier split wins if a file is there.
Assignment binding(const std::string& text) {
  Assignment assignment{"--bind", "NAME=FILE or NAME=LITERAL", text};
  std::error_code ignored;
  for (size_t i = text.find('=', 1); i != std::string::npos; i = text.find('=', i + 1)) {
    if (!std::filesystem::is_regular_file(text.substr(i + 1), ignored)) continue;
    assignment.split = i;
    break;
  }
  return assignment;
}

/// Writes numbered files, so that a listing shows the passes in order.
auto dumper(const std::string& folder) {
  return [folder, count = std::make_shared<int>()](std::string name, const std::string& text) {
    std::ranges::replace_if(
        name, [](unsigned char c) { return std::isalnum(c) == 0 && c != '.' && c != '-'; }, '_');
    make_folder(folder);
    write_file(fmt::format("{}/{:03}.{}.txt", folder, (*count)++, name.substr(0, 200)), text);
  };
}

DimRange range_of(const Assignment& dim) {
  const std::string value = dim.value();
  if (value.find("..") == std::string::npos &&
      std::ranges::any_of(value, [](unsigned char c) { return std::isalpha(c) != 0; }) &&
      (std::isdigit(static_cast<unsigned char>(value[0])) == 0 ||
       value.find_first_of("+*") != std::string::npos)) {
    return {.sum = value};
  }
  const std::vector<int64_t> range = dim.numbers("..");
  if (range.empty() || range.size() > 2 || range.front() > range.back()) dim.reject();
  return {range.front(), range.back()};
}

Slice parse_slice(const std::string& text, const Assignment& whole) {
  if (text == "...") return {Slice::Kind::ellipsis};
  std::vector<std::optional<int64_t>> numbers;
  for (const std::string& part : split_text(text, ":")) {
    numbers.push_back(parse_number(part));
    if (!part.empty() && !numbers.back()) whole.reject();
  }
  if (text.empty() || numbers.size() > 3) whole.reject();
  const Slice::Kind kind = numbers.size() == 1 ? Slice::Kind::position : Slice::Kind::range;
  numbers.resize(3);
  if (numbers[2] == 0) whole.reject();
  return {kind, numbers[0], numbers[1], numbers[2].value_or(1)};
}

Kept parse_kept(const std::string& text) {
  const Assignment whole{"--keep", "NAME or NAME[SLICES], such as 'logits[:,-1:]'", text};
  const size_t open = text.rfind('[');
  Kept kept{text.substr(0, open)};
  if (kept.name.empty()) whole.reject();
  if (open == std::string::npos) return kept;
  if (!text.ends_with(']')) return {text};
  for (const std::string& part : split_text(text.substr(open + 1, text.size() - open - 2), ","))
    kept.slices.push_back(parse_slice(part, whole));
  if (std::ranges::count(kept.slices, Slice::Kind::ellipsis, &Slice::kind) > 1) whole.reject();
  return kept;
}

InputOptions input_options(const InputArguments& arguments) {
  InputOptions options;
  for (const std::string& text : arguments.shapes) {
    const Assignment shape{"--shape", "NAME=1,3,224,224", text};
    options.shapes[shape.name()] = shape.numbers(",");
  }
  for (const std::string& text : arguments.dims) {
    const Assignment dim{"--dim", "NAME=N, NAME=LOW..HIGH or NAME=A+B", text};
    options.dims[dim.name()] = range_of(dim);
  }
  for (const std::string& text : arguments.bindings) {
    const Assignment bind = binding(text);
    auto& bound = options.bindings[bind.name()] = bind.value();
    if (names_a_file(bind.value())) bound = read_tensor(bind.value());
  }
  for (const std::string& text : arguments.kept) {
    Kept kept = parse_kept(text);
    if (std::ranges::count(options.kept, kept.name, &Kept::name) > 0)
      throw UsageError(fmt::format("--keep {}: the name is given twice", kept.name));
    options.kept.push_back(std::move(kept));
  }
  return options;
}

void add_limit(SizeLimits& limits, const std::string& text) {
  const Assignment limit{"--limit", "N or NODE=N, with N from 1 to 16777216", text};
  const bool is_named = limit.split != std::string::npos;
  const int64_t most = parse_number(is_named ? limit.value() : text).value_or(0);
  if (most < 1 || most > 1 << 24) limit.reject();
  if (is_named) limits.by_node[limit.name()] = most;
  if (!is_named) limits.common = most;
}

TuningTable tuning_for(const std::vector<std::string>& paths, const std::vector<Target>& targets) {
  TuningTable table = read_tuning_tables(paths);
  const auto is_tuned = [&](const Target& target) { return table.targets.contains(target.name); };
  if (!table.targets.empty() && std::ranges::none_of(targets, is_tuned)) {
    fail("{}: the table is for {}, which is not a --target", paths[0],
         table.targets.begin()->first);
  }
  return table;
}

Precision parse_precision(const std::string& text) {
  const std::map<std::string, Precision> names{{"f32", Precision::exact},
                                               {"tf32", Precision::tf32},
                                               {"f16", Precision::f16},
                                               {"bf16", Precision::bf16},
                                               {"int8", Precision::int8}};
  const auto found = names.find(text.substr(text.rfind('=') + 1));
  if (found == names.end())
    Assignment{"--precision", "f32, tf32, f16, bf16 or int8, alone or after GLOB=", text}.reject();
  return found->second;
}

bool is_exception(const std::string& precision) { return precision.find('=') != std::string::npos; }

std::optional<Precision> overall_precision(const std::vector<std::string>& precisions) {
  std::optional<Precision> overall;
  for (const std::string& text : precisions) {
    if (is_exception(text)) continue;
    if (overall) throw UsageError("only one --precision may be without a GLOB=");
    overall = parse_precision(text);
  }
  return overall;
}

std::string entry_name(const std::string& text) { return text.substr(0, text.find('=')); }

}  // namespace

ImportOptions ModelArguments::import_options() const {
  ImportOptions options{input_options(inputs[0])};
  for (const InputArguments& own : std::span(inputs).subspan(1)) {
    const std::string name = entry_name(own.entry);
    if (name.empty() || own.entry == name + "=")
      Assignment{"--entry", "NAME or NAME=MODEL", own.entry}.reject();
    options.entries.push_back(
        {input_options(own), name, own.entry == name ? "" : own.entry.substr(name.size() + 1)});
  }
  for (const std::string& text : states) {
    const Assignment state{"--state", "INPUT=OUTPUT", text};
    options.states.emplace_back(state.name(), state.value());
  }
  for (const std::string& text : limits) add_limit(options.limits, text);
  return options;
}

CompileOptions ModelArguments::compile_options(TableUse* use) const {
  CompileOptions options;
  for (const std::string& name : targets.empty() ? std::vector<std::string>{"cpu"} : targets) {
    const Target target = resolve_target(name);
    if (std::ranges::count(options.targets, target.name, &Target::name) == 0)
      options.targets.push_back(target);
  }
  options.precision = overall_precision(precisions);
  if (shards.empty() != (devices == 1)) throw UsageError("--devices and --shard go together");
  options.devices = devices;
  for (const std::string& text : shards) {
    const Assignment shard{"--shard", "INPUT=AXIS", text};
    if (shard.numbers(",").size() != 1) shard.reject();
    options.shard_axes[shard.name()] = shard.numbers(",")[0];
  }
  if (winograd) options.winograd = WinogradUse::anywhere;
  if (no_winograd) options.winograd = WinogradUse::never;
  options.io_in_arena = io_in_arena;
  const auto is_small = [](const Target& target) { return target.cpu.microcontroller; };
  if (io_in_arena && std::ranges::none_of(options.targets, is_small))
    fail("--io-in-arena needs a microcontroller as a target, such as cpu:cortex-m4");
  if (!tunings.empty()) follow_table(tuning_for(tunings, options.targets), options, use);
  options.generic_only = generic_only;
  options.configuration_rank = configuration_rank;
  options.all_row_pipelines = all_row_pipelines;
  if (!dump_folder.empty()) options.dump = dumper(dump_folder);
  return options;
}

QuantizeOptions ModelArguments::quantize_options() const {
  QuantizeOptions options{.calibration = calibration, .integer_io = integer_io};
  std::set<Precision> used;
  for (const std::string& text : precisions) {
    used.insert(parse_precision(text));
    if (!is_exception(text)) continue;
    options.exceptions.emplace_back(Assignment{"--precision", "GLOB=f32", text}.name(),
                                    parse_precision(text));
  }
  if (!weights.empty()) options.weight_bits = weights == "int4" ? 4 : 8;
  if (calibration.empty()) return options;
  if (!used.contains(Precision::int8) && !used.contains(Precision::f16))
    throw UsageError("--calibration needs --precision int8 or --precision f16");
  if (used.contains(Precision::int8) && options.weight_bits == 4)
    throw UsageError("calibrated layers have 8-bit weights: leave out --weights or --calibration");
  return options;
}

std::vector<std::string> ModelArguments::bound_files() const {
  std::vector<std::string> files;
  for (const InputArguments& own : inputs) {
    for (const std::string& text : own.bindings) {
      if (const std::string value = binding(text).value(); names_a_file(value))
        files.push_back(value);
    }
  }
  return files;
}

std::string ModelArguments::summary() const {
  std::string text;
  const auto add = [&](const char* option, const std::string& value) {
    text += fmt::format("{}{} {}", text.empty() ? "" : " ", option, value);
  };
  for (const Target& target : compile_options().targets) add("--target", target.name);
  for (const auto& [entry, shapes, dims, bindings, kept] : inputs) {
    if (!entry.empty())
      add("--entry", entry == entry_name(entry) ? entry : entry_name(entry) + "=FILE");
    for (const std::string& shape : shapes) add("--shape", shape);
    for (const std::string& dim : dims) add("--dim", dim);
    for (const std::string& bound : bindings) {
      const Assignment bind = binding(bound);
      add("--bind", names_a_file(bind.value()) ? bind.name() + "=FILE" : bound);
    }
    for (const std::string& text : kept) add("--keep", text);
  }
  for (const std::string& state : states) add("--state", state);
  for (const std::string& limit : limits) add("--limit", limit);
  if (devices > 1) add("--devices", std::to_string(devices));
  for (const std::string& shard : shards) add("--shard", shard);
  for (const std::string& precision : precisions) add("--precision", precision);
  if (!weights.empty()) add("--weights", weights);
  if (!calibration.empty()) add("--calibration", "FILE");
  if (!tunings.empty()) add("--tuning", "FILE");
  if (winograd) text += " --winograd";
  if (no_winograd) text += " --no-winograd";
  if (io_in_arena) text += " --io-in-arena";
  if (integer_io) text += " --integer-io";
  return text;
}

TensorSources open_inputs(const std::vector<std::string>& arguments) {
  TensorSources inputs;
  std::error_code ignored;
  for (const std::string& text : arguments) {
    const Assignment input{"--input", "NAME=FILE", text, binding(text).split};
    const bool is_named =
        input.split != std::string::npos && !std::filesystem::exists(text, ignored);
    std::ranges::move(is_named ? open_tensors(input.value(), input.name()) : open_tensors(text),
                      std::back_inserter(inputs));
  }
  return inputs;
}

std::vector<Budget> parse_budgets(const std::vector<std::string>& arguments) {
  std::vector<Budget> budgets;
  for (const std::string& text : arguments) {
    const Assignment assignment{"--budget", "KEY=N or KEY==N, such as arena_bytes=64K", text};
    const int shift = text.ends_with('K') ? 10 : text.ends_with('M') ? 20 : 0;
    std::string_view digits = std::string_view(text).substr(assignment.name().size() + 1);
    if (shift != 0) digits.remove_suffix(1);
    Budget& budget = budgets.emplace_back(assignment.name());
    budget.limit = parse_number(digits).value_or(-1);
    if (budget.limit < 0 || budget.limit > INT64_MAX >> shift) assignment.reject();
    budget.limit <<= shift;
    budget.is_exact = budget.key.ends_with('=');
    if (budget.is_exact) budget.key.pop_back();
    if (const size_t slash = budget.key.rfind('/'); slash != std::string::npos) {
      budget.target = resolve_target(budget.key.substr(0, slash)).name;
      budget.key.erase(0, slash + 1);
    }
  }
  return budgets;
}

}  // namespace ingot
