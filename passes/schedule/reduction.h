// Reductions and contractions as loops: the pieces that generators of every family share.
#pragma once

#include <functional>
#include <vector>

#include "passes/schedule/writer.h"

namespace ingot {

/// One of a group's reductions. Its accumulator is one value, or for a position two.
class Reduction {
 public:
  Reduction(KernelWriter& writer, const Element& element);

  const Shape& extents() const { return extents_; }
  /// The operation that joins two accumulators of one value.
  Op op() const { return op_; }
  bool wants_position() const { return result_ != node::Reduce::Result::value; }
  bool wants_last() const { return result_ == node::Reduce::Result::last_position; }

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

/// The extents of a reduce or contract node.
const Shape& reduced_extents(const Node& node);

/// `sum` + `left` × `right`, in one dtype.
Value multiply_add(KernelWriter& writer, Value left, Value right, Value sum);

using NestBody = std::function<Values(const Indices& coordinates, const Values& carried)>;
/// A loop for each extent, outermost first. The innermost ones are unrolled, as long as that makes
/// no more than `unroll` copies of the body.
Values loop_nest(Builder& b, const Shape& extents, Values initial, int64_t unroll,
                 const NestBody& body);

/// Everything that a group does for the row of `point`: its reductions, then a store a column.
void write_row(KernelWriter& writer, Indices point, int lanes = 1, const Indices& guards = {});

}  // namespace ingot
