// Integer expressions over bounded variables, always in normal form: a constant plus a sorted sum
// of coefficient × atom. Expressions that compare equal are equal everywhere, `low` and `high`
// enclose every value, and division and modulo round toward minus infinity.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ingot {

struct Variable {
  enum class Kind : uint8_t {
    symbol,   // a run-time length: the caller's `Model::symbols[id]`, or that of a `node::Define`
    counter,  // the trip number of the enclosing loop region at depth `id`
    axis,     // a coordinate of the node that holds the expression
    loaded,   // the value of a gather's or scatter's index operand `id`
    value,    // a value in a kernel
    lane,     // the position within a kernel's vector
  };
  Kind kind = Kind::axis;
  int id = 0;
  int64_t low = 0;  // both inclusive
  int64_t high = 0;

  /// The symbols that nodes define are numbered from here.
  static constexpr int first_defined = 1000;

  bool is(const Variable& other) const { return kind == other.kind && id == other.id; }
  bool is_defined() const { return kind == Kind::symbol && id >= first_defined; }
};

struct Atom;

struct Term {
  int64_t coefficient;
  std::shared_ptr<const Atom> atom;
};

class Index {
 public:
  Index(int64_t constant = 0) : constant_(constant), low_(constant), high_(constant) {}
  /// A variable with one possible value is that constant.
  explicit Index(const Variable& variable);
  /// Normalises `constant` plus the terms, which may repeat and come in any order.
  Index(int64_t constant, std::vector<Term> terms);

  int64_t constant() const { return constant_; }
  std::span<const Term> terms() const;
  int64_t low() const { return low_; }
  int64_t high() const { return high_; }
  bool is_constant() const { return !terms_; }
  /// The variable, if the expression is nothing more.
  std::optional<Variable> as_variable() const;
  /// A number that divides every value: 0 for the constant 0.
  int64_t divisor() const;

  bool uses(Variable::Kind kind) const;
  bool uses(const Variable& variable) const;
  /// Whether it multiplies or divides by something that is not a constant.
  bool has_products() const;
  /// Each variable once.
  std::vector<Variable> variables() const;
  /// The factor of a variable that occurs only as a plain term (0 if it does not occur).
  std::optional<int64_t> stride(const Variable& variable) const;

  using Substitution = std::function<std::optional<Index>(const Variable&)>;
  /// Replaces all variables at once. A replacement must lie in the variable's range wherever the
  /// result is used.
  Index substitute(const Substitution& substitution) const;
  Index substitute(const Variable& variable, const Index& replacement) const;
  /// Replaces variable k of a kind with `replacements[k]`.
  Index substitute(Variable::Kind kind, std::span<const Index> replacements) const;
  int64_t evaluate(const std::function<int64_t(const Variable&)>& value_of) const;

  size_t hash() const;

 private:
  int64_t constant_;
  int64_t low_;
  int64_t high_;
  std::shared_ptr<const std::vector<Term>> terms_;  // null for a constant
};

struct Atom {
  /// `divide` and `modulo` are by a positive constant, and a `quotient` by anything else. A
  /// `product` is a monomial: its right side is the last of its sorted factors.
  enum class Kind : uint8_t { variable, divide, modulo, min, max, product, quotient };
  Kind kind;
  Variable variable;
  Index left;
  Index right;
  int64_t low;
  int64_t high;
  size_t hash;
  uint8_t kinds_used;  // a bit for each Variable::Kind, and one for products
};

/// A total order on expressions: negative, zero or positive.
int compare(const Index& a, const Index& b);
inline bool operator==(const Index& a, const Index& b) { return compare(a, b) == 0; }

Index operator+(const Index& a, const Index& b);
Index operator-(const Index& a, const Index& b);
Index operator-(const Index& a);
Index operator*(const Index& a, int64_t factor);
inline Index operator*(int64_t factor, const Index& a) { return a * factor; }
Index operator/(const Index& a, int64_t divisor);
Index operator%(const Index& a, int64_t divisor);
/// Products are multiplied out, so equal polynomials compare equal.
Index operator*(const Index& a, const Index& b);
/// Exact where one polynomial divides the other. A divisor below 1 traps nothing, and gives some
/// value within the result's bounds.
Index operator/(const Index& a, const Index& divisor);
Index operator%(const Index& a, const Index& divisor);
Index min(const Index& a, const Index& b);
Index max(const Index& a, const Index& b);
inline Index clamp(const Index& a, const Index& low, const Index& high) {
  return min(max(a, low), high);
}
inline Index ceil_div(const Index& a, int64_t divisor) { return (a + (divisor - 1)) / divisor; }

/// What an atom of that kind makes of two operands.
Index combine(Atom::Kind kind, const Index& left, const Index& right);
/// An atom that is known to lie between `low` and `high`, with no further simplification.
Index make_atom(Atom::Kind kind, const Index& left, const Index& right, __int128 low,
                __int128 high);
/// The atoms that a product multiplies, in order. Any other atom is its own factor.
std::vector<Index> factors_of(const Term& term);

constexpr int64_t floor_div(int64_t a, int64_t b) { return (a / b) - (a % b < 0 ? 1 : 0); }
constexpr int64_t ceil_div(int64_t a, int64_t b) { return floor_div(a + b - 1, b); }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

std::string to_string(const Index& index);

}  // namespace ingot
