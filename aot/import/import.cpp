#include "aot/import/import.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <set>

#include "aot/import/gguf/importer.h"
#include "aot/import/json/importer.h"
#include "aot/import/keep.h"
#include "aot/import/onnx/importer.h"
#include "aot/import/ops/random.h"
#include "aot/import/source/source.h"
#include "aot/import/state.h"
#include "aot/import/tflite/importer.h"
#include "ir/error.h"

namespace ingot {
namespace {

/// Names what people most often have in hand when they believe that they have a model.
[[noreturn]] void refuse_format(std::string_view bytes) {
  constexpr auto signatures = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"PK\x03\x04",
       "a zip archive, such as a PyTorch or Keras checkpoint; export it to ONNX or TFLite"},
      {"\x80\x02", "a Python pickle, such as a PyTorch checkpoint; export it to ONNX"},
      {"\x89HDF", "an HDF5 file, such as a Keras model; convert it to TFLite"},
      {"\x1f\x8b", "compressed with gzip; unpack it"},
      {"<", "HTML or XML, perhaps a web page that was saved in place of the file"},
  });
  for (const auto& [signature, what] : signatures) {
    if (bytes.starts_with(signature)) fail("this is not a model: it is {}", what);
  }
  fail("this is not a model: Ingot reads ONNX, TFLite, GGUF and JSON graphs");
}

Imported import_by_content(const MappedFile& file, const ImportOptions& options) {
  if (file.bytes.empty()) fail("the file is empty");
  if (gguf::looks_like_model(file.bytes)) return gguf::import_model(file, options);
  if (tflite::looks_like_model(file.bytes)) return tflite::import_model(file, options);
  if (json::looks_like_model(file.bytes)) return json::import_model(file, options);
  if (onnx::looks_like_model(file.bytes)) return onnx::import_model(file, options);
  refuse_format(file.bytes);
}

/// Reads through a mapping of its own, so that the pages do not stay resident.
uint64_t hash_file(const std::filesystem::path& path, uint64_t seed) {
  const MappedFile file = map_model(path);
  return XXH3_64bits_withSeed(file.bytes.data(), file.bytes.size(), seed);
}

Imported import_file(const std::filesystem::path& path, const ImportOptions& options) {
  try {
    Imported imported = import_by_content(map_model(path), options);
    if (imported.files.empty()) imported.files.push_back(path);
    // An importer may have hashed the model itself, in a way that ignores its layout.
    for (const auto& file : std::span(imported.files).subspan(imported.hash == 0 ? 0 : 1)) {
      imported.hash = hash_file(file, imported.hash);
    }
    return imported;
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

void keep_in_entries(Model& model, const ImportOptions& options) {
  const auto require_output = [](const std::vector<Kept>& kept, std::span<const Entry> entries) {
    std::set<std::string> names;
    for (const Entry& entry : entries) {
      for (const Port& port : entry.graph.outputs) names.insert(port.name);
    }
    for (const Kept& each : kept) {
      if (names.contains(each.name)) continue;
      fail("--keep: the model has no tensor '{}'\n  among its outputs are: {}", each.name,
           fmt::join(names, ", "));
    }
  };
  require_output(options.kept, model.entries);
  for (size_t i = 0; i < model.entries.size(); ++i) {
    if (i < options.entries.size()) require_output(options.entries[i].kept, {&model.entries[i], 1});
    keep_outputs(model.entries[i].graph, kept_by_entry(options, i));
  }
}

void check_limit_names(const Imported& imported, const SizeLimits& limits) {
  std::set<std::string> nodes;
  for (const Declaration& entry : imported.declared)
    nodes.insert(entry.limited_nodes.begin(), entry.limited_nodes.end());
  for (const auto& [name, limit] : limits.by_node) {
    if (nodes.contains(name)) continue;
    fail("--limit: node '{}' has no size that the data decides\n  those that have one are: {}",
         name, nodes.empty() ? "none" : fmt::to_string(fmt::join(nodes, ", ")));
  }
}

/// Tells a program that runs the bundle which axes each NAME.count is for.
void record_counted_axes(Imported& imported) {
  for (size_t entry = 0; entry < imported.declared.size(); ++entry) {
    const std::vector<Port>& outputs = imported.model.entries[entry].graph.outputs;
    for (const auto& [name, axes] : imported.declared[entry].counted_axes) {
      if (std::ranges::count(outputs, name, &Port::name) == 0) continue;
      std::string letters;
      for (const int64_t axis : axes) letters += static_cast<char>('a' + axis);
      imported.model.metadata[fmt::format("ingot.counted_axes.{}.{}", entry, name)] = letters;
    }
  }
}

ImportOptions options_of(const EntryOptions& entry, ImportOptions options, const Model& so_far) {
  for (const auto& [name, shape] : entry.shapes) options.shapes[name] = shape;
  for (const auto& [name, range] : entry.dims) options.dims[name] = range;
  for (const auto& [name, value] : entry.bindings) options.bindings[name] = value;
  options.kept = kept_by_entry(options, so_far.entries.size());
  if (!so_far.entries.empty()) options.examples.clear();
  options.symbols = so_far.symbols;
  return options;
}

void add_entry(Imported& all, const std::string& name, Imported one) {
  Model& model = all.model;
  if (std::ranges::count(model.entries, name, &Entry::name) > 0) fail("the name is given twice");
  if (one.model.entries.size() != 1) fail("the model has entry points of its own");
  const auto same = [](const Symbol& a, const Symbol& b) {
    return a.name == b.name && a.low == b.low && a.high == b.high;
  };
  const auto [ours, theirs] = std::ranges::mismatch(model.symbols, one.model.symbols, same);
  if (ours != model.symbols.end() && theirs != one.model.symbols.end()) {
    fail("the model declares other variable lengths than the entry points before it");
  }
  model.symbols.insert(model.symbols.end(), theirs, one.model.symbols.end());
  std::ranges::move(one.declared, std::back_inserter(all.declared));
  model.entries.push_back({name, std::move(one.model.entries[0].graph)});
  model.metadata.merge(one.model.metadata);
  for (const auto& file : one.files) {
    if (std::ranges::count(all.files, file) == 0) all.files.push_back(file);
  }
  all.hash = XXH3_64bits_withSeed(&one.hash, sizeof one.hash, all.hash);
}

}  // namespace

std::vector<Kept> kept_by_entry(const ImportOptions& options, size_t entry) {
  std::vector<Kept> kept = options.kept;
  if (entry >= options.entries.size()) return kept;
  for (const Kept& own : options.entries[entry].kept) {
    const auto common = std::ranges::find(kept, own.name, &Kept::name);
    (common == kept.end() ? kept.emplace_back() : *common) = own;
  }
  return kept;
}

Imported import_model(const std::filesystem::path& path, const ImportOptions& options) {
  Imported imported = options.entries.empty() ? import_file(path, options) : Imported{};
  const ImportOptions common = options.shared_among(options.entries.size());
  for (const EntryOptions& entry : options.entries) {
    try {
      add_entry(imported, entry.name,
                import_file(entry.path.empty() ? path : entry.path,
                            options_of(entry, common, imported.model)));
    } catch (const Error& error) {
      fail("--entry {}: {}", entry.name, error.what());
    }
  }
  try {
    check_limit_names(imported, options.limits);
    add_states(imported.model, options);
    keep_in_entries(imported.model, options);
    record_counted_axes(imported);
    ops::add_random_state(imported.model);
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
  return imported;
}

}  // namespace ingot
