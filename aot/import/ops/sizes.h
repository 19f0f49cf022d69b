// Sizes that the data decides, such as the number of boxes that survive suppression. Each becomes a
// bounded symbol that a node defines, so every builder treats it as any other variable length.
#pragma once

#include <map>
#include <set>
#include <string>

#include "aot/import/ops/loop.h"
#include "aot/import/source/options.h"
#include "passes/graph/ranges.h"

namespace ingot::ops {

/// What the graph of one entry point shares with the bodies of its loops.
struct SizeLedger {
  const SizeLimits& limits;
  int next_symbol = Variable::first_defined;
  std::set<std::string> nodes;  // that a limit may name
  /// The nodes that need a limit and have none, each with the inputs that could be bound instead.
  /// They get a stand-in, so that the rest of the model is looked at too.
  std::map<std::string, std::vector<int>> unlimited;

  bool has_symbols() const { return next_symbol > Variable::first_defined; }
};

/// Defines the symbols of one graph. Limits and messages go by the graph's current `source`.
class Sizes {
 public:
  Sizes(Graph& graph, Folder& folder, SizeLedger& ledger)
      : graph_(graph), folder_(folder), ledger_(ledger) {}
  Sizes(Sizes& outer, LoopBuilder& loop, Folder& folder)
      : graph_(loop.body()),
        folder_(folder),
        ledger_(outer.ledger_),
        outer_(&outer),
        loop_(&loop) {}

  /// A new symbol for an integer scalar, which is clamped to its range.
  Index define(Value scalar, int64_t low, int64_t high);
  /// An integer scalar that is sure to lie from 0 to `capacity`. A limit that names the node lowers
  /// that, and then fails the calls that pass it.
  Index count(Value scalar, int64_t capacity);
  /// An integer scalar that means the same as `low` below that, and as `high` above.
  Index saturated(Value scalar, int64_t low, int64_t high);
  /// The elements of a short list of integers. Those that the data decides are bounded by the
  /// arithmetic before them and by the limits, and a call that passes the bound fails.
  Indices lengths(Value list);

  /// The same tensor, with a symbol for each length whose formula has grown long.
  Value with_short_lengths(Value x);
  /// As `ops::concat`. Where the data decides the lengths of many parts, each running total gets a
  /// symbol, so that no kernel has to add them all up.
  Value concat(const Values& parts, int64_t axis);

  /// The most that a size may be: what the limits say, or `bound` if that is less.
  int64_t limit(double bound, Value cause = {});
  /// For the elements of `x`.
  Range range_of(Value x);

 private:
  Index define_length(const Variable& leaf, bool is_subtracted);
  Index abbreviated(const Index& length);

  Graph& graph_;
  Folder& folder_;
  SizeLedger& ledger_;
  Sizes* outer_ = nullptr;
  LoopBuilder* loop_ = nullptr;
  std::vector<Range> ranges_;                                              // by node
  std::map<int, Index> lengths_;                                           // by the folder's leaf
  std::map<std::tuple<std::string, int64_t, int64_t>, Index> by_formula_;  // and its range
};

/// Whether `index` uses a defined symbol whose number is `first` or later.
bool uses_symbols_from(const Index& index, int first);

/// The axes whose extent the data decides.
Dims counted_axes(const Shape& shape);

/// Gives each output with such axes its capacity, with zeros in the unused part, and adds an output
/// "NAME.count" after the others. Returns the axes by the output's name.
std::map<std::string, Dims> pad_outputs(Graph& graph);

}  // namespace ingot::ops
