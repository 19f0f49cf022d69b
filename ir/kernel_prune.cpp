#include <algorithm>
#include <set>

#include "ir/builder_state.h"

namespace ingot {
namespace {

using namespace instruction;

bool has_effect(const Instruction& i) {
  return i.is<Store>() || i.is<WriteImage>() || i.is<Prefetch>() || i.is<Barrier>() ||
         i.is<AsyncCopy>() || i.is<AsyncCommit>() || i.is<AsyncWait>() || i.is<AtomicAdd>() ||
         i.is<LaunchDependents>() || i.is<AwaitPredecessors>() || i.is<AsyncFence>() ||
         i.is<MbarrierInit>() || i.is<BulkCopy>() || i.is<MbarrierWait>() ||
         i.is<MbarrierArrive>() || i.is<NamedBarrier>() || i.is<SetRegisters>() ||
         i.is<AmxZero>() || i.is<AmxLoad>() || i.is<AmxStore>() || i.is<AmxDot>();
}

bool has_effect(const Block& block) {
  return std::ranges::any_of(block.instructions, [](const Instruction& i) {
    return has_effect(i) || std::ranges::any_of(i.blocks, [](auto& b) { return has_effect(b); });
  });
}

void remove_unused(Block& block, std::vector<bool>& used) {
  for (const Value yield : block.yields) used[yield.number] = true;
  std::vector<Instruction> kept;
  for (auto i = block.instructions.rbegin(); i != block.instructions.rend(); ++i) {
    const bool needed =
        has_effect(*i) ||
        std::ranges::any_of(i->results, [&](Value v) -> bool { return used[v.number]; }) ||
        std::ranges::any_of(i->blocks, [](auto& b) { return has_effect(b); });
    if (!needed) continue;
    for (Block& inner : i->blocks) remove_unused(inner, used);
    for (const Value operand : i->operands) used[operand.number] = true;
    kept.push_back(std::move(*i));
  }
  std::ranges::reverse(kept);
  block.instructions = std::move(kept);
}

/// Follows pointers back to the parameters that they may point into.
class PointerTracer {
 public:
  explicit PointerTracer(Kernel& kernel) : kernel_(kernel) {}

  void trace(const Block& block) {
    for (const Instruction& i : block.instructions) {
      if (const auto* builtin = i.as<Builtin>()) {
        if (builtin->kind == Builtin::Kind::argument) origins(i.results[0]) = {builtin->number};
      } else if (i.is<Loop>() || i.is<Branch>()) {
        trace_region(i);
      } else if (i.is<Advance>() || i.is<Compute>()) {
        for (const Value operand : i.operands) flow(operand, i.results[0]);
      } else {
        if (i.is<Load>() || i.is<LookUp>() || i.is<AmxLoad>() || i.is<AtomicAdd>())
          mark(i.operands[0], &Parameter::reads);
        if (i.is<Store>() || i.is<AmxStore>() || i.is<AtomicAdd>())
          mark(i.operands[0], &Parameter::writes);
        if (i.is<ReadImage>()) mark(i.operands[0], &Parameter::reads);
        if (i.is<WriteImage>()) mark(i.operands[0], &Parameter::writes);
        if (i.is<AsyncCopy>() || i.is<BulkCopy>()) mark(i.operands[1], &Parameter::reads);
      }
    }
  }

 private:
  std::set<int>& origins(Value pointer) { return origins_[pointer.number]; }

  /// Says whether that told anything new.
  bool flow(Value from, Value to) {
    if (!kernel_.type(from).is_pointer()) return false;
    const size_t before = origins(to).size();
    origins(to).insert(origins(from).begin(), origins(from).end());
    return origins(to).size() > before;
  }

  void mark(Value pointer, bool Parameter::* use) {
    for (const int parameter : origins(pointer)) kernel_.parameters[parameter].*use = true;
  }

  void trace_region(const Instruction& region) {
    for (const Block& block : region.blocks) {
      const bool is_loop = region.is<Loop>();
      for (size_t k = 0; is_loop && k < region.results.size(); ++k) {
        flow(region.operands[k + 2], block.arguments[k + 1]);
        flow(region.operands[k + 2], region.results[k]);
      }
      for (bool again = true; again;) {
        trace(block);
        again = false;
        for (size_t k = 0; k < region.results.size(); ++k) {
          flow(block.yields[k], region.results[k]);
          if (is_loop && flow(block.yields[k], block.arguments[k + 1])) again = true;
        }
      }
    }
  }

  Kernel& kernel_;
  std::map<int, std::set<int>> origins_;
};

}  // namespace

void prune(Kernel& kernel) {
  std::vector<bool> used(kernel.types.size());
  remove_unused(kernel.body, used);
  PointerTracer(kernel).trace(kernel.body);
}

}  // namespace ingot
