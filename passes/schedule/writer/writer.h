// The fused half of a kernel. A generator writes the loops, and says "read this here" and "store
// the result there"; the writer supplies whatever was fused, and the addresses.
//
// Coordinates may use `Builder::lane(lanes)`. Whether that makes a vector load, a broadcast or
// separate loads follows from the address, so every choice of vector axis is right.
#pragma once

#include <functional>
#include <map>
#include <unordered_map>
#include <vector>

#include "ir/builder.h"
#include "passes/schedule/writer/problem.h"

namespace ingot {

class KernelWriter {
 public:
  /// Buffers that the kernel asks for are added to `buffers`.
  KernelWriter(const Problem& problem, std::vector<Buffer>& buffers);

  const Problem& problem;
  Builder b;

  /// A node's value, in its own dtype and `lanes` wide. A value that is still visible is reused.
  Value read(NodeId node, const Access& access, int lanes = 1);
  /// The same in the dtype that it is stored in, if it is stored.
  Value read_as_stored(NodeId node, const Access& access, int lanes = 1);
  /// Gives one of the group's reductions its value, for the reads and stores that follow.
  void define(NodeId reduction, Value value);
  /// The same for a contraction that is read within a window. Where a guard leaves the result
  /// unused, the coordinates may be any.
  using Sums = std::function<Value(const Indices& coordinates, int lanes)>;
  void define(NodeId reduction, Sums sums);
  /// Computes the root at a point of the domain, and stores it where the guards hold. Each element
  /// must be stored exactly once, since the result may be replacing an operand.
  void store(const Indices& point, int lanes = 1, const Indices& guards = {});

  /// The destination, by the root's coordinates. An image takes only whole pixels.
  void write(const Indices& coordinates, Value value, int lanes = 1, const Indices& guards = {});
  Value read_back(const Indices& coordinates);

  /// Operations with their full meaning.
  Value apply(Op op, Values operands);
  Value convert(Value value, DType dtype);
  /// The same for what a contraction may round, where a subnormal bf16 may become zero.
  Value round_operand(Value value, DType dtype);
  /// As `Builder::holds`, but a scalar wherever all lanes must agree.
  Value holds(const Indices& guards, int lanes);
  /// An integer as an index, clamped to a variable's range.
  Index clamped(Value integer, const Variable& range);

  Value pointer(int buffer);
  /// Lets two vectors that start in a buffer, or start `further` bytes after it, reach past its
  /// end. Fails for the caller's buffers.
  bool pad(const Placement& placement, int64_t further = 0);
  /// Further buffers, which are as aligned as the arena: weights; memory for this launch alone; and
  /// i32 counters that are zero when it starts, and that it must leave so.
  Value constant(PackedConstant packed);
  Value workspace(int64_t bytes);
  Value counters(int64_t count);
  /// A weight matrix, which is packed in `format` when the bundle is written.
  Value weights(NodeId matrix, const WeightFormat& format);
  /// Weights that lie as a layout says, which may be in an image; and a load from such a place.
  Placement constant(PackedConstant packed, const Layout& layout);
  /// What comes from an image is f32, and the guards are not applied to it.
  Value load(const Placement& from, const Indices& coordinates, int lanes, const Indices& guards);

  /// Whether the loops around the kernel want it to run. No value if they always do.
  Value is_active();
  /// The buffer for each of the kernel's parameters.
  const std::vector<int>& arguments() const { return arguments_; }

 private:
  /// A `speculative` element may lie outside its tensor. It is then not used, and must not be read.
  struct Request {
    NodeId node;
    Indices coordinates;
    int lanes;
    bool speculative;
    bool operator==(const Request&) const = default;
  };
  struct RequestHash {
    size_t operator()(const Request& request) const;
  };

  Value load_symbol(int symbol);
  void store_update(const Indices& point, int lanes, const Indices& guards);

  // These give a scalar when all lanes are alike.
  Value through(NodeId node, const Access& access, int lanes, bool speculative, bool as_stored);
  Value element(const Request& request);
  Value widened(const Request& request);
  Value compute(const Request& request);
  /// Puts the clamped values of index operands, at one lane, for the `loaded` variables.
  Access with_loaded(const Access& access, const Values& indices, int lane);
  Value gather(const Request& request, const Access& access);
  Value concatenate(const Request& request, int axis);
  Value decode(const Request& request);
  int weights_buffer(NodeId matrix, const WeightFormat& format);

  /// The guards that keep a load inside its buffer.
  Indices protection(const Request& request) const;
  Value load_pixels(const Placement& from, const Indices& coordinates, int lanes);
  void write_pixel(const Indices& coordinates, Value value, const Indices& guards);
  Index offset(const Layout& layout, const Indices& coordinates);
  int alignment(const Placement& placement, const Index& offset) const;
  Value add_buffer(Buffer buffer);

  std::vector<Buffer>& buffers_;
  std::vector<int> arguments_;
  std::map<int, Value> pointers_;
  std::map<NodeId, Sums> reductions_;
  std::unordered_map<Request, Value, RequestHash> known_;
};

/// Indices with the lane set to one value.
Indices at_lane(const Indices& indices, int lane);

}  // namespace ingot
