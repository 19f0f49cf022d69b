// Translates one ONNX graph, subgraph or function body, node by node. Errors name the node.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "aot/import/onnx/proto.h"
#include "aot/import/ops/loop.h"
#include "aot/import/ops/random.h"
#include "aot/import/ops/sizes.h"

namespace ingot::onnx {

using ops::Value;
using ops::Values;

/// A sequence of variable length, as one tensor.
struct PackedSequence {
  Value tensor;
  /// Elements of one shape are stacked along a new first axis. Those that differ along an axis are
  /// joined along that, and cannot be told apart again.
  std::optional<int> joined_axis;

  /// The elements of a list that is not empty.
  static PackedSequence of(const Values& elements, std::optional<int> joined_axis = {});
  PackedSequence with(Value element) const;
};

/// What an ONNX name stands for: a tensor, a sequence, or an absent optional.
struct Item {
  Item() = default;
  Item(Value value) : tensor(value) {}
  Item(const PackedSequence& elements) : packed(elements) {}
  static Item sequence_of(Values elements);

  bool is_sequence() const { return sequence || packed; }
  bool is_present() const { return tensor || is_sequence(); }
  /// Throws unless it is a plain tensor.
  Value as_tensor() const;
  /// Throws unless it is packed, or is a list of tensors of one shape.
  PackedSequence as_packed() const;

  Value tensor;
  std::optional<Values> sequence;  // of known length
  std::optional<PackedSequence> packed;
};
using Items = std::vector<Item>;

/// A value had to be known when compiling, and would be if these input ports were bound.
class NeedsValues : public Error {
 public:
  NeedsValues(const std::string& message, std::vector<int> ports)
      : Error(message), ports(std::move(ports)) {}
  std::vector<int> ports;
};

/// What all scopes of one model share.
struct Translation {
  const ModelProto& model;
  const ImportOptions& options;
  TensorReader& tensors;
  bool has_symbols;
  ops::SizeLedger sizes{options.limits};
  /// Why nodes of the model's own graph were refused. What depends on those is skipped.
  std::vector<NeedsValues> problems;
  int64_t nodes_translated = 0;
};

/// The graph that nodes are added to: the model's own, or the body of a loop.
struct Region {
  Region(Graph& graph, ops::SizeLedger& ledger)
      : graph(graph), random(graph), sizes(graph, folder, ledger) {}
  Region(Region& outer, ops::LoopBuilder& loop)
      : graph(loop.body()),
        loop(&loop),
        depth(outer.depth + 1),
        random(outer.random, loop),
        sizes(outer.sizes, loop, folder) {}

  Graph& graph;
  ops::LoopBuilder* loop = nullptr;
  int depth = 0;
  ops::RandomSource random;
  ops::Folder folder{graph};
  ops::Sizes sizes;
  /// By mask. Exporters repeat NonZero for each tensor that a mask selects from, and the results
  /// should be known to have one size.
  std::map<NodeId, Value> non_zeros;
};

using Attributes = std::map<std::string, const AttributeProto*, std::less<>>;

/// Leaves only the nodes that the outputs need.
void drop_unused_nodes(GraphProto& graph);

class Scope {
 public:
  /// The model's own graph.
  Scope(Translation& translation, Region& region);
  /// A subgraph, which sees the names of `parent`. `region` is the parent's, or a loop within it.
  Scope(Scope& parent, const GraphProto& proto, Region& region);

  Translation& translation() const { return translation_; }
  Region& region() const { return region_; }
  bool is_outermost() const { return nesting_ == 0; }

  void define(const std::string& name, Item item) { names_[name] = std::move(item); }
  /// Defines the graph's inputs, in order.
  void define_inputs(const Items& items);
  /// Translates the nodes that the outputs need, and returns the outputs. The model's own graph
  /// gives none if it has added to the translation's problems.
  Items run();

 private:
  Item find(const std::string& name);
  /// Whether `find` would succeed now.
  bool sees(const std::string& name) const;
  std::vector<const NodeProto*> needed_nodes() const;
  void translate(const NodeProto& node);
  void translate_or_note(const NodeProto& node, std::set<std::string_view>& refused);
  Items build(const NodeProto& node, Items inputs);
  Items call_function(const FunctionProto& function, Items inputs, Attributes attributes);
  void settle(Item& item);

  Translation& translation_;
  Region& region_;
  const GraphProto& proto_;
  Scope* parent_ = nullptr;
  const Opsets* opsets_;
  const Attributes* function_attributes_ = nullptr;
  std::string prefix_;  // the calls of functions that led here
  int nesting_ = 0;
  std::map<std::string, Item> names_;
};

}  // namespace ingot::onnx
