// What the user says of a model's inputs, entry points and state, and what an import gives.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "ir/graph.h"

namespace ingot {

struct DimRange {
  int64_t low;
  int64_t high;     // equal to `low` for a fixed size
  std::string sum;  // if not empty, the size is instead this sum of others, such as "past+seq"
};

/// What is said of one model's inputs. Every name must be one that the model has.
struct InputOptions {
  std::map<std::string, Dims> shapes;    // --shape, by input
  std::map<std::string, DimRange> dims;  // --dim, by the model's name for a dimension
  /// --bind: inputs that become constants. Text is a literal such as "16000" or "1,2,3", which
  /// takes its dtype and shape from the input.
  std::map<std::string, std::variant<Tensor, std::string>> bindings;
};

/// --entry: one entry point of several, whose options add to the common ones or replace them.
struct EntryOptions : InputOptions {
  std::string name;
  std::filesystem::path path;  // empty for the model that `import_model` is given
};

struct ImportOptions : InputOptions {
  std::vector<EntryOptions> entries;
  /// --state INPUT=OUTPUT, across all entry points. A `*` in both stands for the same text.
  std::vector<std::pair<std::string, std::string>> states;
  /// The variable lengths of earlier entry points, which keep their numbers.
  std::vector<Symbol> symbols;
  /// Stored inputs, as `verify` has them: each is for the input of its name, or else of its
  /// position. They give the sizes that nothing above gives, and are bound to those inputs whose
  /// values decide a shape.
  std::vector<std::pair<std::string, Tensor>> examples;
};

struct Imported {
  Model model;
  std::vector<std::filesystem::path> files;  // all that were read, the model first
  uint64_t hash = 0;                         // of their contents
  /// The inputs of the model's first entry point in the file's order, bound ones included.
  std::vector<std::string> declared_inputs;
};

}  // namespace ingot
