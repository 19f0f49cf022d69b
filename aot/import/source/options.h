// What the user says of a model's inputs, entry points and state, and what an import gives.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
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

/// --state INPUT=OUTPUT. Each `*` in the one stands for the same text as its like in the other.
using StatePair = std::pair<std::string, std::string>;

/// One subscript, as NumPy reads it: `start:stop:step`, the position `start`, or `...`.
struct Slice {
  enum class Kind : uint8_t { range, position, ellipsis };
  Kind kind = Kind::range;
  std::optional<int64_t> start;
  std::optional<int64_t> stop;
  int64_t step = 1;
};

/// --keep NAME[SLICES]
struct Kept {
  std::string name;
  std::vector<Slice> slices;
};

/// --limit [NODE=]N: the most that a size which the data decides may be.
struct SizeLimits {
  std::optional<int64_t> common;
  std::map<std::string, int64_t> by_node;
};

/// What is said of one model's inputs and outputs. Every name must be one that the model has.
struct InputOptions {
  std::map<std::string, Dims> shapes;    // --shape, by input
  std::map<std::string, DimRange> dims;  // --dim, by the model's name for a dimension
  /// --bind: inputs that become constants. Text is a literal such as "16000" or "1,2,3", which
  /// takes its dtype and shape from the input.
  std::map<std::string, std::variant<Tensor, std::string>> bindings;
  std::vector<Kept> kept;
};

/// --entry: one entry point of several, whose options add to the common ones or replace them.
struct EntryOptions : InputOptions {
  std::string name;
  std::filesystem::path path;  // empty for the model that `import_model` is given
};

struct ImportOptions : InputOptions {
  std::vector<EntryOptions> entries;
  std::vector<StatePair> states;  // across all entry points
  SizeLimits limits;
  /// The variable lengths of earlier entry points, which keep their numbers.
  std::vector<Symbol> symbols;
  /// Stored inputs, as `verify` has them: each is for the input of its name, or else of its
  /// position. They give the sizes that nothing above gives, and are bound to those inputs whose
  /// values decide a shape.
  std::vector<std::pair<std::string, Tensor>> examples;
  /// For options that entry points have in common, such as "--dim batch": how many more of those
  /// entry points may lack the name. The last to lack it reports that.
  std::shared_ptr<std::map<std::string, size_t>> absences;

  /// These options, as the common ones of several entry points.
  ImportOptions shared_among(size_t entry_count) const;
  /// Whether an entry point that has no such name may ignore the option. Counts the absence.
  bool may_lack(std::string_view option, const std::string& name) const;
};

struct ResolvedInput {
  std::string name;
  DType dtype = DType::f32;
  Shape shape;
  std::optional<Tensor> value;    // if it is bound, and so no input any more
  std::optional<Tensor> example;  // if one was stored that fits
};

/// An entry point's ports in the file's order, whatever --bind, --state and --keep made of them.
struct Declaration {
  std::vector<ResolvedInput> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, Dims> counted_axes;  // by output: those that its NAME.count is for
  std::set<std::string> limited_nodes;       // those that --limit may name
};

struct Imported {
  Model model;
  std::vector<std::filesystem::path> files;  // all that were read, the model first
  uint64_t hash = 0;                         // of their contents
  std::vector<Declaration> declared;  // by entry point, for the formats that come with test data
};

}  // namespace ingot
