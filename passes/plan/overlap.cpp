// Runs the kernel on intervals in place of numbers. Outer loops go a few trips at a time, and inner
// ones all at once. Wherever several trips are taken together, they are taken twice, so that each
// of their loads comes after each of their stores.
#include "passes/plan/overlap.h"

#include <algorithm>
#include <array>

#include "ir/index.h"

namespace ingot {
namespace {

using namespace instruction;

/// Beyond every buffer. A bound of this size stands for no bound.
constexpr int64_t far = int64_t{1} << 31;
/// Into how many pieces a loop nest is cut. More take longer, and prove slightly shorter leads.
constexpr int64_t most_pieces = 256;

/// The bounds of a scalar integer, or of a pointer's offset from its parameter.
struct Bounds {
  static constexpr int scratch = -1;
  static constexpr int unknown = -2;

  int64_t low = -far;
  int64_t high = far;
  int parameter = unknown;

  bool is_finite() const { return low > -far && high < far; }
};

Bounds spanning(std::array<int64_t, 4> values) {
  const auto [low, high] = std::ranges::minmax(values);
  return {low, high};
}

Bounds arithmetic(Op op, const Bounds& a, const Bounds& b) {
  if (!a.is_finite() || !b.is_finite()) return {};
  const int64_t number = b.low == b.high ? b.low : -1;
  switch (op) {
    case Op::convert:
    case Op::bitcast: return a;
    case Op::min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::add: return {a.low + b.low, a.high + b.high};
    case Op::subtract: return {a.low - b.high, a.high - b.low};
    case Op::multiply:
      return spanning({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    case Op::divide: return number > 0 ? Bounds{a.low / number, a.high / number} : Bounds{};
    case Op::shift_right:
      return number >= 0 && number < 32 ? Bounds{a.low >> number, a.high >> number} : Bounds{};
    case Op::bit_and:
      if (number < 0) return {};
      return a.low == a.high ? Bounds{a.low & number, a.low & number} : Bounds{0, number};
    default: return {};
  }
}

bool stores(const Block& block) {
  return std::ranges::any_of(block.instructions, [](const Instruction& i) {
    return i.is<Store>() || std::ranges::any_of(i.blocks, [](auto& b) { return stores(b); });
  });
}

class Prover {
 public:
  explicit Prover(const Kernel& kernel)
      : kernel_(kernel), values_(kernel.types.size()), written_(kernel.parameters.size()) {
    for (int w = 0; w < std::ssize(kernel.parameters); ++w) {
      for (int r = 0; r < std::ssize(kernel.parameters); ++r) {
        if (kernel.parameters[w].writes && !kernel.parameters[r].writes)
          leads_.push_back({w, r, 0});
      }
    }
  }

  std::vector<Lead> run() {
    walk(kernel_.body, most_pieces);
    std::erase_if(leads_, [&](const Lead& lead) { return is_lost_ || lead.bytes >= far / 2; });
    return std::move(leads_);
  }

 private:
  Bounds& at(Value value) { return values_[value.number]; }

  /// With no `pieces` left, an enclosing loop will come this way twice.
  void walk(const Block& block, int64_t pieces) {
    for (const Instruction& i : block.instructions) {
      if (i.is<Loop>()) {
        walk_loop(i, pieces);
      } else if (i.is<Branch>()) {
        for (const Block& side : i.blocks) walk(side, pieces);
      } else if (i.is<Load>() || i.is<Store>()) {
        access(i);
      } else if (i.results.size() == 1) {
        at(i.results[0]) = evaluate(i);
      }
    }
  }

  /// What a loop carries stays unknown.
  void walk_loop(const Instruction& loop, int64_t pieces) {
    const Block& body = loop.blocks[0];
    const Bounds& begin = at(loop.operands[0]);
    const Bounds& end = at(loop.operands[1]);
    const Bounds all = fitted({begin.low, end.high == far ? far : end.high - 1}, DType::i32);
    const int64_t trips = all.high - all.low + 1;
    if (trips <= 0) return;
    Bounds& counter = at(body.arguments[0]);
    counter = all;
    if (pieces == 0 || !stores(body)) return walk(body, 0);
    const int64_t together = all.is_finite() ? ceil_div(trips, pieces) : trips;
    for (int64_t first = all.low; first <= all.high; first += together) {
      counter = {first, std::min(first + together - 1, all.high)};
      if (together > 1) walk(body, 0);
      walk(body, together > 1 ? 0 : pieces / trips);
    }
  }

  void access(const Instruction& i) {
    const Bounds& pointer = at(i.operands[0]);
    if (pointer.parameter == Bounds::unknown) is_lost_ = true;
    if (pointer.parameter < 0) return;
    if (i.is<Store>()) {
      const Type& type = kernel_.type(i.operands[1]);
      int64_t& end = written_[pointer.parameter];
      end = std::max(end, pointer.high + (int64_t{type.lanes} * bytes(type.element)));
      return;
    }
    for (Lead& lead : leads_) {
      if (lead.read != pointer.parameter) continue;
      lead.bytes = std::max(lead.bytes, written_[lead.written] - std::max<int64_t>(pointer.low, 0));
    }
  }

  Bounds evaluate(const Instruction& i) {
    if (const auto* builtin = i.as<Builtin>()) {
      if (builtin->kind == Builtin::Kind::argument) return {0, 0, builtin->number};
      if (builtin->kind == Builtin::Kind::scratch) return {0, 0, Bounds::scratch};
      if (builtin->kind == Builtin::Kind::tile_begin) return {0, 0};
      return builtin->kind == Builtin::Kind::tile_end ? Bounds{1, 1} : Bounds{};
    }
    if (i.is<Advance>()) {
      Bounds moved = fitted(arithmetic(Op::add, at(i.operands[0]), at(i.operands[1])), DType::i32);
      moved.parameter = at(i.operands[0]).parameter;
      return moved;
    }
    const Type& type = kernel_.type(i.results[0]);
    if (type.is_pointer() || type.lanes > 1 || !is_integer(type.element) || bits(type.element) < 32)
      return {};
    if (const auto* literal = i.as<Literal>())
      return fitted({literal->value.as_integer(), literal->value.as_integer()}, type.element);
    const auto* compute = i.as<Compute>();
    if (!compute) return {};
    // One known operand bounds a signed maximum from below.
    if (compute->op == Op::max && is_signed(type.element)) {
      const auto [a, b] = std::pair(at(i.operands[0]), at(i.operands[1]));
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    }
    return fitted(arithmetic(compute->op, at(i.operands[0]), at(i.operands.back())), type.element);
  }

  /// Arithmetic that leaves the range of its type wraps around, and may then give anything.
  static Bounds fitted(const Bounds& bounds, DType dtype) {
    return bounds.is_finite() && (is_signed(dtype) || bounds.low >= 0) ? bounds : Bounds{};
  }

  const Kernel& kernel_;
  std::vector<Bounds> values_;
  std::vector<int64_t> written_;  // for each parameter, where all that was stored so far ends
  std::vector<Lead> leads_;
  bool is_lost_ = false;  // a pointer could not be followed
};

}  // namespace

std::vector<Lead> find_leads(const Kernel& kernel) {
  return kernel.tiles == 1 ? Prover(kernel).run() : std::vector<Lead>{};
}

}  // namespace ingot
