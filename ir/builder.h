// Writes kernels. A pure instruction is made once, outside every loop that it does not depend on,
// and whatever is unused at the end is removed, so generators say what they mean and no more.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "ir/index.h"
#include "ir/kernel.h"

namespace ingot {

class Builder {
 public:
  /// Index arithmetic is done in `index_type`, or in i64 where its range demands that.
  explicit Builder(DType index_type);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  /// The kernel so far, for its launch size, scratch and shared memory.
  Kernel& kernel();
  /// Parameters are marked as read or written by what the finished kernel does with them.
  Kernel finish();

  Type type(Value value) const;
  /// Whether the block that defines the value is still open.
  bool is_visible(Value value) const;
  /// The value in every lane, if it is a literal.
  std::optional<Scalar> as_literal(Value value) const;

  /// Adds a parameter and gives its pointer, or its image.
  Value parameter(bool is_image = false);
  Value builtin(instruction::Builtin::Kind kind, int number = 0);
  Value literal(Scalar value, int lanes = 1);
  /// A literal of another value's type.
  Value like(Value other, double value);

  /// A primitive operation. Scalars among vector operands are broadcast.
  Value compute(Op op, Values operands);
  Value convert(Value value, DType dtype);
  /// Keeps the bytes, so the number of lanes changes with the size of an element.
  Value bitcast(Value value, DType dtype);

  Value swizzle(Values operands, std::vector<int> picks);
  Value broadcast(Value value, int lanes);
  Value extract(Value vector, int first, int lanes = 1);
  Value join(const Values& parts);

  /// An integer that the caller knows to lie between inclusive bounds, as an index.
  Index bind(Value value, int64_t low, int64_t high);
  /// Says how to get a symbol's value. It is asked once, at the top of the kernel.
  void on_symbol(std::function<Value(int symbol)> load);
  /// The position within a vector.
  static Index lane(int lanes);
  /// Computes an index over bound values, symbols, counters and the lane: a vector of `lanes` if it
  /// depends on the lane, and otherwise a scalar.
  Value value(const Index& index, int lanes = 1);
  /// Whether all guards are >= 0, with lanes as for `value`. No value if they always are.
  Value holds(std::span<const Index> guards, int lanes = 1);
  Value advance(Value pointer, const Index& bytes);

  /// An alignment of 0 is that of one element.
  Value load(Type type, Value pointer, int alignment = 0, Value mask = {});
  void store(Value pointer, Value value, int alignment = 0, Value mask = {});
  Value read_image(Value image, Value x, Value y);

  using LoopBody = std::function<Values(const Index& counter, const Values& carried)>;
  /// Counts from `begin` to below `end`, and gives the last carried values. A single trip makes no
  /// loop.
  Values loop(const Index& begin, const Index& end, Values initial, const LoopBody& body);
  void loop(const Index& begin, const Index& end, const std::function<void(const Index&)>& body);
  Values branch(Value condition, const std::function<Values()>& then,
                const std::function<Values()>& otherwise);
  /// Runs `body` if the condition holds, or if there is none.
  void when(Value condition, const std::function<void()>& body);

  /// Appends any other instruction to the current block.
  Values emit(InstructionKind kind, Values operands = {}, const std::vector<Type>& results = {});

 private:
  struct State;
  class IndexWriter;
  std::unique_ptr<State> state_;
};

}  // namespace ingot
