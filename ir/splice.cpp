#include "ir/splice.h"

namespace ingot {
namespace {

class Splicer {
 public:
  Splicer(Builder& builder, const Kernel& kernel,
          const std::function<Value(const instruction::Builtin&)>& supply)
      : b_(builder), kernel_(kernel), supply_(supply), copies_(kernel.types.size()) {}

  Values copy(const Block& block) {
    for (const Instruction& instruction : block.instructions)
      set(instruction.results, copy(instruction, find(instruction.operands)));
    return find(block.yields);
  }

 private:
  Values copy(const Instruction& instruction, const Values& operands) {
    if (const auto* builtin = instruction.as<instruction::Builtin>()) return {supply_(*builtin)};
    if (instruction.is<instruction::Loop>()) return copy_loop(instruction.blocks[0], operands);
    if (instruction.is<instruction::Branch>()) {
      return b_.branch(
          operands[0], [&] { return copy(instruction.blocks[0]); },
          [&] { return copy(instruction.blocks[1]); });
    }
    std::vector<Type> types;
    for (const Value result : instruction.results) types.push_back(kernel_.type(result));
    return b_.emit(instruction.kind, operands, types);
  }

  Values copy_loop(const Block& body, const Values& operands) {
    const DType dtype = b_.type(operands[0]).element;
    const int64_t limit = int64_t{1} << (bits(dtype) - 3);  // any range that has no smaller type
    const auto trip = [&](const Index& counter, Values carried) {
      carried.insert(carried.begin(), b_.convert(b_.value(counter), dtype));
      set(body.arguments, carried);
      return copy(body);
    };
    return b_.loop(b_.bind(operands[0], -limit, limit), b_.bind(operands[1], -limit, limit),
                   {operands.begin() + 2, operands.end()}, trip);
  }

  Values find(const Values& originals) const {
    Values found;
    for (const Value original : originals) found.push_back(copies_[original.number]);
    return found;
  }

  void set(const Values& originals, const Values& copies) {
    for (size_t i = 0; i < originals.size(); ++i) copies_[originals[i].number] = copies[i];
  }

  Builder& b_;
  const Kernel& kernel_;
  const std::function<Value(const instruction::Builtin&)>& supply_;
  Values copies_;
};

}  // namespace

void splice(Builder& builder, const Kernel& kernel,
            const std::function<Value(const instruction::Builtin&)>& supply) {
  Splicer(builder, kernel, supply).copy(kernel.body);
}

}  // namespace ingot
