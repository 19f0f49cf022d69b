// Reductions and contractions as loops: the pieces that generators of every family share.
//
// A float sum's error does not grow with its length. Adding n like terms to one accumulator
// rounds n times in the same direction, so a long sum is blocked and compensated: an accumulator
// takes a block of terms and is then carried into a total, and what that addition rounded away
// starts the next block. Blocks end at fixed terms, so results repeat bit for bit.
#pragma once

#include <functional>
#include <vector>

#include "passes/graph/rewrite.h"
#include "passes/schedule/writer/writer.h"

namespace ingot {

/// Each sum is its partial plus its total.
struct CompensatedSums {
  Values partials;
  Values totals;

  static CompensatedSums starting_at(Builder& b, const Values& initial);
  /// To and from the values that a loop carries.
  Values all() const;
  static CompensatedSums of(const Values& all);

  /// The same sums exactly, with each rounded into its total and the rest left in its partial.
  CompensatedSums carried(KernelWriter& writer) const;
};

using NestBody = std::function<Values(const Indices& coordinates, const Values& carried)>;

/// How one sum is written. Lengths count the additions that one accumulator takes. The default,
/// which short sums and integers also get, writes plain loops.
class Summation {
 public:
  Summation() = default;
  static Summation of(DType dtype, int64_t length);
  /// For accumulators that fill the registers, where carrying is dear.
  static Summation of_tile(DType dtype, int64_t length);

  bool is_blocked() const { return block_ > 0; }
  /// The trips in a block, if each makes `each` additions.
  int64_t period(int64_t each) const;

  /// As `Builder::loop` from 0, for a body that makes `each` additions to every carried value.
  /// Such loops may be nested.
  Values loop(KernelWriter& writer, const Index& trips, int64_t each, Values initial,
              const Builder::LoopBody& body) const;
  /// The same for `loop_nest`.
  Values nest(KernelWriter& writer, const Shape& extents, int64_t each, Values initial,
              int64_t unroll, const NestBody& body) const;
  /// For a loop that is written elsewhere: whether this trip is the last of a block.
  Value ends_block(Builder& b, const Index& trip, int64_t each) const;

 private:
  explicit Summation(int64_t block) : block_(block) {}

  int64_t block_ = 0;
};

/// A loop for each extent, outermost first. The innermost ones are unrolled, as long as that makes
/// no more than `unroll` copies of the body.
Values loop_nest(Builder& b, const Shape& extents, Values initial, int64_t unroll,
                 const NestBody& body);

/// One of a group's reductions. Its accumulator is one value, or for a position two.
class Reduction {
 public:
  Reduction(KernelWriter& writer, const Element& element);

  const Shape& extents() const { return extents_; }
  /// The operation that joins two accumulators of one value.
  Op op() const { return op_; }
  bool wants_position() const { return result_ != node::Reduce::Result::value; }
  bool wants_last() const { return result_ == node::Reduce::Result::last_position; }
  /// For accumulators that each take `length` steps.
  Summation summation(int64_t length) const;

  Values initial(int lanes) const;
  /// Takes in the element at `reduced` for a point of the group's domain, where the guards hold.
  Values step(const Values& accumulator, const Indices& point, const Indices& reduced, int lanes,
              const Indices& guards = {}) const;
  /// The whole reduction for each of several points, by one loop nest.
  Values run(const std::vector<Indices>& points, int lanes, const Indices& guards = {}) const;

 private:
  Value read(int operand, const Access& access, const Indices& where, int lanes,
             const Indices& guards) const;

  KernelWriter& w_;
  const Element& element_;
  const Node& node_;
  Shape extents_;
  Op op_ = Op::add;
  node::Reduce::Result result_ = node::Reduce::Result::value;
};

/// `sum` + `left` × `right`, in one dtype.
Value multiply_add(KernelWriter& writer, Value left, Value right, Value sum);

/// Everything that a group does for the row of `point`: its reductions, then a store a column.
void write_row(KernelWriter& writer, Indices point, int lanes = 1, const Indices& guards = {});

}  // namespace ingot
