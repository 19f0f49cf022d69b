// The graph: pure tensor operations of a dozen kinds, in an order in which operands come first.
// Nothing broadcasts or converts by itself. Each building function checks what it is given, and
// throws `Error` if the shapes or types do not fit.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/access.h"
#include "ir/tensor.h"

namespace ingot {

struct NodeId {
  int number = -1;
  bool operator==(const NodeId&) const = default;
  bool operator<(const NodeId& other) const { return number < other.number; }
  explicit operator bool() const { return number >= 0; }
};
using NodeIds = std::vector<NodeId>;

class Graph;

/// How far a float contraction may round its operands. It always accumulates in its own dtype.
/// `int8` lets what multiplies quantized weights be rounded to int8 by block. It allows f16 too, if
/// that is scaled to keep the range.
enum class Precision : uint8_t { exact, tf32, f16, bf16, int8 };

/// The kinds of node. Expressions are over the node's own axes, then its `extents` if it has any.
namespace node {

struct Input {
  int port;
};

struct Constant {
  Tensor value;
};

/// An integer computed from coordinates, symbols and loop counters, converted to the node's dtype.
struct Iota {
  Index value;
};

/// Reshape, transpose, slice, broadcast, flip and pad.
struct View {
  Access access;
  bool keep = false;  // it gets a buffer of its own
};

/// Element by element, over operands of the node's shape.
struct Map {
  Op op;
};

/// Combines what `access` reads over all of `extents`, in any order. Fill values take part.
struct Reduce {
  /// For min and max, the result may be where the winner is: an i64 row-major position within the
  /// bounds of `extents`. A NaN beats every number.
  enum class Result : uint8_t { value, first_position, last_position };
  Op op;  // add, multiply, min, max, bit_and or bit_or
  Access access;
  Shape extents;
  Result result = Result::value;
};

/// The sum over `extents` of left × right, each first converted to the node's dtype.
struct Contract {
  Access left;
  Access right;
  Shape extents;
  Precision precision = Precision::exact;
};

/// softmax(score_mod(queries · keys)) · values, in f32. Each result is a sum over the keys, and
/// each score one over the features, which are the two `extents`. ir/attention.h writes it out.
struct Attention {
  /// The modifiers are the masks and biases that `score_mod` takes. They may be followed by a key
  /// range: i32 operands for the first key with weight, the end of those, and the end of the run
  /// from the first whose scores the mask leaves alone.
  enum Operand : uint8_t { queries, keys, values, modifiers };

  std::vector<Access> accesses;  // one for each operand
  Shape extents;
  /// Maps and constants over scalars, from a score and the modifiers to a logit.
  std::shared_ptr<const Graph> score_mod;
  Precision precision = Precision::exact;
  /// A softmax that is NaN, as that of a fully masked row is, counts as zero.
  bool zeroes_nan = false;

  const Index& key_count() const { return extents[0]; }
  const Index& features() const { return extents[1]; }
  /// The position of the first operand after the modifiers.
  size_t key_range() const;
};

/// (values - zero points) × scales + minima, in the node's dtype. ir/quantization.h writes it out.
/// It says nothing of layout, and is never folded, so constant values stay as narrow as they are.
struct Dequantize {
  /// The values have the node's shape. The others are its parameters, and the last two may be left
  /// out. A parameter has the node's rank, and along each axis one element, or one for each block.
  /// Any may be computed: 4-bit values by unpacking bytes, or scales by a `Dequantize` of their
  /// own.
  enum Operand : uint8_t { values, scales, zero_points, minima };

  Dims blocks;   // for each axis, the positions that share a parameter
  int bits = 0;  // that every value fits, once that has been worked out
};

/// round(values / scales) + zero points, saturated to the node's integer dtype. Operands and blocks
/// are as in `Dequantize`, with no minima. The division is in the values' dtype, and the rest in
/// f32.
struct Quantize {
  Dims blocks;
  bool ties_away = false;  // from zero; otherwise they go to even
};

struct Concat {
  int axis;
};

/// A view of operand 0 whose access also uses `loaded(k)`: the value of operand 1 + k, an integer
/// tensor of the node's shape, clamped to the range of that variable.
struct Gather {
  Access access;
};

/// Operand 0, changed by each element of operand 1 in row-major order: the element that `access`
/// names is replaced, or combined with it. The access is over the axes of operand 1, and may use
/// `loaded(k)` for operand 2 + k, as a gather does. Updates that fail a guard are dropped.
struct Scatter {
  Access access;
  std::optional<Op> combine;
};

/// Operand 0, unchanged. The call fails unless each element is at least that of operand 1 and at
/// most that of operand 2. All three have one shape and one integer dtype. A check that no output
/// depends on, as in a branch that is not taken, raises nothing. The evaluator makes no checks.
struct Check {
  std::string failure;  // such as "an index is outside axis 0 of shape [10, 4]"
};

/// Gives a symbol its value: the operand, an integer scalar, clamped to the symbol's range. That is
/// also the node's own value, as an i32. Later nodes may use the symbol, in the bodies of their
/// loops too, and then depend on this node as they do on an operand.
struct Define {
  Variable symbol;
};

/// The running combination along an axis, up to and including each element.
struct Scan {
  Op op;
  int axis;
};

/// The i64 positions that sort the operand along an axis, stably, with NaN as the largest value.
/// The node may be shorter along that axis than its operand, and then holds the first positions.
struct Sort {
  int axis;
  bool descending;
};

/// Runs `body` `trips` times. The body's inputs are the operands; the first `carried` of them are
/// replaced after each trip by its outputs, and keep their shapes. In the body, `counter(depth)` is
/// the trip number. If `conditional`, carried value 0 is a boolean scalar, and trips run only while
/// it is true: one conditional trip is an `if`. The node has no value; `Result` nodes read it.
struct Loop {
  std::shared_ptr<const Graph> body;
  Index trips;
  int carried;
  int depth;  // how many loops enclose this one
  bool conditional = false;

  /// The trips of a `while` loop. The call fails if its condition is still true after them.
  static constexpr int64_t unbounded = 0x7fffffff;
};

/// The last value of something that a loop carries.
struct Result {
  int carried;
};

}  // namespace node

using NodeKind =
    std::variant<node::Input, node::Constant, node::Iota, node::View, node::Map, node::Reduce,
                 node::Contract, node::Concat, node::Gather, node::Scatter, node::Scan, node::Sort,
                 node::Loop, node::Result, node::Check, node::Attention, node::Quantize,
                 node::Dequantize, node::Define>;

/// The trip number of a loop at `depth` that runs `trips` times.
Index counter(int depth, const Index& trips);

struct Node {
  NodeKind kind;
  NodeIds operands;
  DType dtype = DType::f32;
  Shape shape;
  std::string source;  // the name of the model's node that this one came from

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&kind);
  }
  template <class Kind>
  bool is() const {
    return std::holds_alternative<Kind>(kind);
  }
  int rank() const { return static_cast<int>(shape.size()); }
};

struct Port {
  std::string name;
  NodeId node;
};

/// An input that is not the caller's to give: it has the value that the output had last time.
struct State {
  int input;
  int output;
  std::optional<Tensor> initial;  // zero if absent
};

class Graph {
 public:
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<State> states;
  /// What the building functions record as `Node::source`.
  std::string source;

  /// References last until the next node is added.
  const Node& operator[](NodeId id) const { return nodes_.at(id.number); }
  int size() const { return static_cast<int>(nodes_.size()); }
  NodeIds ids() const;

  /// Checks a node and appends it.
  NodeId add(Node node);

  NodeId input(std::string name, DType dtype, Shape shape);
  void output(std::string name, NodeId value);
  NodeId constant(Tensor value);
  NodeId splat(Scalar value, const Shape& shape);
  NodeId iota(DType dtype, Shape shape, Index value);
  NodeId view(NodeId operand, Shape shape, Access access);
  /// The same value, in a buffer of its own.
  NodeId keep(NodeId operand);
  NodeId map(Op op, NodeIds operands);
  NodeId convert(NodeId operand, DType dtype);
  NodeId bitcast(NodeId operand, DType dtype);
  NodeId reduce(NodeId operand, Shape shape, node::Reduce how);
  NodeId contract(NodeId left, NodeId right, DType accumulator, Shape shape, node::Contract how);
  NodeId concat(NodeIds operands, int axis);
  NodeId gather(NodeId data, const NodeIds& indices, Shape shape, Access access);
  NodeId scatter(NodeId data, NodeId updates, const NodeIds& indices, node::Scatter how);
  NodeId scan(NodeId operand, Op op, int axis);
  NodeId sort(NodeId operand, int axis, bool descending, const Index& count);
  /// Returns the results, one for each carried value.
  NodeIds loop(NodeIds operands, node::Loop how);

 private:
  std::vector<Node> nodes_;
};

/// A length that the caller chooses at run time, between inclusive bounds.
struct Symbol {
  std::string name;
  int64_t low;
  int64_t high;
};

struct Entry {
  std::string name;
  Graph graph;
};

/// What an importer gives. States of one name are one state in every entry.
struct Model {
  std::vector<Entry> entries;
  std::vector<Symbol> symbols;
  std::map<std::string, std::string> metadata;

  /// Symbol `number` as an extent.
  Index symbol(int number) const;
};

/// Throws `Error` unless the node fits its operands, which are in `graph`.
void check(const Graph& graph, const Node& node);
/// Throws `Bug` unless every node and port is well formed.
void verify(const Graph& graph);
std::string describe(const NodeKind& kind);
std::string to_string(const Graph& graph);

}  // namespace ingot
