// Turns index expressions into instructions. Sums are formed from the outermost term inwards, with
// the constant last, so that loops and unrolled copies share as much of them as they can.
#include <algorithm>
#include <bit>
#include <limits>

#include "ir/builder_state.h"
#include "ir/error.h"

namespace ingot {
namespace {

/// Whether every partial sum fits in 32 bits, with room to make a dividend positive.
bool is_narrow(const Index& index) {
  constexpr double limit = std::numeric_limits<int32_t>::max();
  const auto magnitude = [](int64_t value) { return std::abs(static_cast<double>(value)); };
  double total = magnitude(index.constant());
  for (const auto& [coefficient, atom] : index.terms()) {
    total += magnitude(coefficient) * std::max(magnitude(atom->low), magnitude(atom->high));
    if (atom->kind == Atom::Kind::variable) continue;
    const Index& left = atom->left;
    const double span =
        magnitude(left.low()) + magnitude(left.high()) + magnitude(atom->right.high());
    if (span > limit || !is_narrow(left) || !is_narrow(atom->right)) return false;
  }
  return total <= limit;
}

bool uses_lane(const Term& term) { return Index(0, {term}).uses(Variable::Kind::lane); }

}  // namespace

/// Computes expressions in one integer type.
class Builder::IndexWriter {
 public:
  IndexWriter(Builder& b, const Index& index, int lanes) : b_(b), state_(*b.state_), lanes_(lanes) {
    dtype_ = index.uses(Variable::Kind::lane) ? DType::i32 : state_.index_type;
    if (!is_narrow(index)) dtype_ = DType::i64;
  }

  Value number(int64_t value) { return b_.literal(Scalar::of_integer(dtype_, value)); }

  Value sum(const Index& index) {
    std::vector<Term> scalar;
    std::vector<Term> by_lane;  // these depend on nothing but the lane
    std::vector<Term> mixed;
    for (const Term& term : index.terms()) {
      if (!uses_lane(term)) {
        scalar.push_back(term);
      } else {
        (Index(0, {term}).variables().size() == 1 ? by_lane : mixed).push_back(term);
      }
    }
    Value total;
    for (const Value part : parts(scalar)) total = add(total, part);
    for (const Value part : parts(mixed)) total = add(total, part);
    if (!by_lane.empty()) return add(total, lane_constants(Index(index.constant(), by_lane)));
    return total && index.constant() == 0 ? total : add(total, number(index.constant()));
  }

  /// The sum of the terms at each depth of nesting, outermost first.
  Values parts(std::span<const Term> terms) {
    std::map<int, Value> by_depth;
    for (const auto& [coefficient, atom] : terms) {
      Value part = value_of(*atom);
      const int depth = state_.depth(part);
      if (coefficient != 1) part = exact(Op::multiply, part, number(coefficient));
      by_depth[depth] = add(by_depth[depth], part);
    }
    Values result;
    for (const auto& [depth, part] : by_depth) result.push_back(part);
    return result;
  }

 private:
  Value exact(Op op, Value left, Value right) {
    const int lanes = std::max(b_.type(left).lanes, b_.type(right).lanes);
    return state_.pure(instruction::Compute{op, true}, {'e', static_cast<char>(op)},
                       {b_.broadcast(left, lanes), b_.broadcast(right, lanes)}, {dtype_, lanes});
  }

  Value add(Value total, Value part) { return total ? exact(Op::add, total, part) : part; }

  Value lane_constants(const Index& index) {
    Values constants;
    for (int lane = 0; lane < lanes_; ++lane) {
      constants.push_back(number(index.evaluate([&](const Variable&) { return lane; })));
    }
    return b_.join(constants);
  }

  Value value_of(const Variable& variable) {
    switch (variable.kind) {
      case Variable::Kind::value: return {variable.id};
      case Variable::Kind::symbol: return state_.symbol(variable.id);
      case Variable::Kind::counter:
        return b_.builtin(instruction::Builtin::Kind::counter, variable.id);
      default: bug("a kernel's index still uses {}", to_string(Index(variable)));
    }
  }

  Value value_of(const Atom& atom) {
    switch (atom.kind) {
      case Atom::Kind::variable: return b_.convert(value_of(atom.variable), dtype_);
      case Atom::Kind::min: return b_.compute(Op::min, {sum(atom.left), sum(atom.right)});
      case Atom::Kind::max: return b_.compute(Op::max, {sum(atom.left), sum(atom.right)});
      case Atom::Kind::product: return exact(Op::multiply, sum(atom.left), sum(atom.right));
      case Atom::Kind::quotient: return quotient(atom.left, atom.right);
      default: return divide(atom.left, atom.right.constant(), atom.kind == Atom::Kind::modulo);
    }
  }

  Value divide(const Index& dividend, int64_t divisor, bool want_remainder) {
    if (std::has_single_bit(static_cast<uint64_t>(divisor))) {
      if (want_remainder) return b_.compute(Op::bit_and, {sum(dividend), number(divisor - 1)});
      const int shift = std::countr_zero(static_cast<uint64_t>(divisor));
      return b_.compute(Op::shift_right, {sum(dividend), number(shift)});
    }
    // Unsigned division is the cheapest, and rounds down once the dividend is not negative.
    const int64_t periods = std::max<int64_t>(0, -floor_div(dividend.low(), divisor));
    const Value positive = sum(dividend + periods * divisor);
    const Value quotient = divide_unsigned(positive, number(divisor));
    if (want_remainder) return add(positive, exact(Op::multiply, quotient, number(-divisor)));
    return periods == 0 ? quotient : add(quotient, number(-periods));
  }

  Value divide_unsigned(Value dividend, Value divisor) {
    const DType no_sign = integer_dtype(bits(dtype_), false);
    return b_.bitcast(
        b_.compute(Op::divide, {b_.bitcast(dividend, no_sign), b_.bitcast(divisor, no_sign)}),
        dtype_);
  }

  /// For a negative x, floor(x / d) is ~(~x / d).
  Value quotient(const Index& dividend, const Index& divisor) {
    const Value x = sum(dividend);
    const Value d = sum(max(divisor, 1));
    if (dividend.low() >= 0) return divide_unsigned(x, d);
    const Value flip = b_.compute(Op::shift_right, {x, number(bits(dtype_) - 1)});
    return b_.compute(Op::bit_xor, {divide_unsigned(b_.compute(Op::bit_xor, {x, flip}), d), flip});
  }

  Builder& b_;
  State& state_;
  int lanes_;
  DType dtype_;
};

Index Builder::bind(Value value, int64_t low, int64_t high) {
  if (const std::optional<Scalar> known = as_literal(value)) return known->as_integer();
  return Index(Variable{Variable::Kind::value, value.number, low, high});
}

void Builder::on_symbol(std::function<Value(int)> load) { state_->load_symbol = std::move(load); }

Index Builder::lane(int lanes) { return Index(Variable{Variable::Kind::lane, 0, 0, lanes - 1}); }

Value Builder::value(const Index& index, int lanes) {
  return IndexWriter(*this, index, lanes).sum(index);
}

Value Builder::holds(std::span<const Index> guards, int lanes) {
  Values tests;
  for (const Index& guard : guards) {
    if (guard.low() >= 0) continue;
    if (guard.high() < 0) return literal({DType::boolean, 0});
    IndexWriter writer(*this, guard, lanes);
    const Index terms = guard - guard.constant();
    const bool falls = guard.terms()[0].coefficient < 0;
    tests.push_back(compute(Op::less_equal,
                            falls ? Values{writer.sum(-terms), writer.number(guard.constant())}
                                  : Values{writer.number(-guard.constant()), writer.sum(terms)}));
  }
  std::ranges::sort(tests, {}, [&](Value test) {
    return std::tuple(type(test).lanes, state_->depth(test), test.number);
  });
  Value all;
  for (const Value test : tests) all = all ? compute(Op::bit_and, {all, test}) : test;
  return all;
}

Value Builder::advance(Value pointer, const Index& bytes) {
  expect(!bytes.uses(Variable::Kind::lane), "an address is the same in every lane");
  IndexWriter writer(*this, bytes, 1);
  Values offsets = writer.parts(bytes.terms());
  if (bytes.constant() != 0) offsets.push_back(writer.number(bytes.constant()));
  for (const Value offset : offsets) {
    pointer = state_->pure(instruction::Advance{}, "a", {pointer, offset}, type(pointer));
  }
  return pointer;
}

}  // namespace ingot
