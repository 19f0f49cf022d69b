#include "ir/index.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "ir/error.h"
#include "ir/polynomial.h"

namespace ingot {
namespace {

using Terms = std::vector<Term>;

/// Bounds saturate well inside 64 bits, so arithmetic on them cannot overflow.
int64_t saturate(__int128 value) {
  constexpr __int128 limit = __int128{1} << 62;
  return static_cast<int64_t>(std::clamp(value, -limit, limit));
}

/// Sizes come from models, so one may be too large. The lowest number has no negation.
int64_t narrow(__int128 value) {
  if (value > INT64_MAX || value <= INT64_MIN) fail("a size or a position overflows 64 bits");
  return static_cast<int64_t>(value);
}

int64_t plus(int64_t a, int64_t b) { return narrow(__int128{a} + b); }
int64_t times(int64_t a, int64_t b) { return narrow(__int128{a} * b); }

size_t mix(size_t hash, uint64_t value) { return ((hash ^ value) * 0x9E3779B97F4A7C15ULL) >> 7; }
uint8_t bit(Variable::Kind kind) { return 1U << static_cast<unsigned>(kind); }
constexpr uint8_t products_bit = 0x80;

template <class Key>
int order(const Key& a, const Key& b) {
  if (a < b) return -1;
  return b < a ? 1 : 0;
}

int compare(const Atom& a, const Atom& b) {
  if (&a == &b) return 0;
  if (a.kind != b.kind) return order(a.kind, b.kind);
  if (a.kind == Atom::Kind::variable) {
    const auto key = [](const Variable& v) { return std::tie(v.kind, v.id, v.low, v.high); };
    return order(key(a.variable), key(b.variable));
  }
  const int left = compare(a.left, b.left);
  return left != 0 ? left : compare(a.right, b.right);
}

uint8_t kinds_used(const Index& index) {
  uint8_t kinds = 0;
  for (const Term& term : index.terms()) kinds |= term.atom->kinds_used;
  return kinds;
}

void append(Terms& terms, const Index& index, int64_t factor) {
  for (const Term& term : index.terms())
    terms.push_back({times(term.coefficient, factor), term.atom});
}

void sort_and_merge(Terms& terms) {
  std::ranges::sort(terms, [](auto& a, auto& b) { return compare(*a.atom, *b.atom) < 0; });
  size_t kept = 0;
  for (const Term& term : terms) {
    if (kept > 0 && compare(*terms[kept - 1].atom, *term.atom) == 0) {
      terms[kept - 1].coefficient = plus(terms[kept - 1].coefficient, term.coefficient);
    } else {
      terms[kept++] = term;
    }
  }
  terms.resize(kept);
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
}

/// Whether `part` × `factor` has terms, and all of them are among `terms`.
bool contains(std::span<const Term> terms, const Index& part, int64_t factor) {
  return !part.is_constant() && std::ranges::all_of(part.terms(), [&](const Term& wanted) {
    return std::ranges::any_of(terms, [&](const Term& term) {
      return term.coefficient == __int128{wanted.coefficient} * factor &&
             compare(*term.atom, *wanted.atom) == 0;
    });
  });
}

/// Puts two neighbouring mixed-radix digits together again, which is what undoes a reshape:
/// x % k + k (x / k) is x, and x % k + k (x / k % m) is x % km. Says whether it found any.
bool join_digits(int64_t& constant, Terms& terms) {
  for (size_t i = 0; i < terms.size(); ++i) {
    const Term digit = terms[i];
    if (digit.atom->kind != Atom::Kind::modulo) continue;
    const Index& x = digit.atom->left;
    const int64_t k = digit.atom->right.constant();
    const int64_t next_place = times(digit.coefficient, k);
    const Index quotient = x / k;
    const auto add = [&](const Index& index, int64_t factor) {
      constant = plus(constant, times(index.constant(), factor));
      append(terms, index, factor);
    };
    if (contains(terms, quotient, next_place)) {
      terms[i].coefficient = 0;
      add(quotient, -next_place);
      add(x, digit.coefficient);
      return true;
    }
    for (Term& next : terms) {
      if (next.atom->kind != Atom::Kind::modulo || next.coefficient != next_place ||
          !contains(next.atom->left.terms(), quotient, 1)) {
        continue;
      }
      const Index whole =
          (x + (next.atom->left - quotient) * k) % times(k, next.atom->right.constant());
      terms[i].coefficient = next.coefficient = 0;
      add(whole, digit.coefficient);
      return true;
    }
  }
  return false;
}

/// Puts the two parts of a length together again, which is what undoes a split at a position that
/// may lie beyond its end: min(a, b) + max(a + s, b + s) is a + b + s. Says whether it found any.
bool join_extremes(int64_t& constant, Terms& terms) {
  for (Term& least : terms) {
    if (least.atom->kind != Atom::Kind::min) continue;
    for (Term& most : terms) {
      if (most.atom->kind != Atom::Kind::max || most.coefficient != least.coefficient) continue;
      const Index whole = least.atom->right + most.atom->left;
      if (whole != least.atom->left + most.atom->right) continue;
      const int64_t factor = std::exchange(least.coefficient, 0);
      most.coefficient = 0;
      constant = plus(constant, times(whole.constant(), factor));
      append(terms, whole, factor);
      return true;
    }
  }
  return false;
}

/// `quotient` × k + `rest`, where the rest keeps the terms that k does not divide.
struct Split {
  Index quotient;
  Index rest;

  /// The rest lies below k, so the split is the division and the modulo.
  bool is_exact(int64_t k) const { return rest.low() >= 0 && rest.high() < k; }
};

Split split(const Index& a, int64_t k) {
  Terms quotient;
  Terms rest;
  for (const Term& term : a.terms()) {
    if (term.coefficient % k == 0) {
      quotient.push_back({term.coefficient / k, term.atom});
    } else {
      rest.push_back(term);
    }
  }
  const Index remainder(a.constant(), std::move(rest));
  const int64_t first = floor_div(remainder.low(), k);
  const bool one_period = first == floor_div(remainder.high(), k);
  const int64_t carry = one_period ? first : floor_div(a.constant(), k);
  return {Index(carry, std::move(quotient)), remainder - times(carry, k)};
}

/// The largest proper factor of k by which `a` splits exactly, or 1.
int64_t exact_factor(const Index& a, int64_t k) {
  Terms terms(a.terms().begin(), a.terms().end());
  std::ranges::sort(terms, std::greater{}, [](const Term& t) { return std::abs(t.coefficient); });
  int64_t factor = k;
  for (const Term& term : terms) {
    factor = std::gcd(factor, term.coefficient);
    if (factor == 1 || split(a, factor).is_exact(factor)) break;
  }
  return factor;
}

const Atom* sole_atom(const Index& a, Atom::Kind kind) {
  const auto terms = a.terms();
  const bool sole = terms.size() == 1 && terms[0].coefficient == 1 && terms[0].atom->kind == kind;
  return sole ? terms[0].atom.get() : nullptr;
}

/// Needs no difference, which could overflow.
bool are_apart(const Index& a, const Index& b) { return a.high() < b.low() || b.high() < a.low(); }

/// min(min(x, c) + d, e) is min(x + d, min(c + d, e)) for constants c, d and e; likewise max.
std::optional<Index> merge_limits(Atom::Kind kind, const Index& a, const Index& b) {
  const Atom* inner = sole_atom(a, kind);
  if (!inner || !inner->right.is_constant() || !b.is_constant()) return std::nullopt;
  return combine(kind, inner->left + a.constant(), combine(kind, inner->right + a.constant(), b));
}

bool atom_uses(const Atom& atom, const Variable& variable) {
  if ((atom.kinds_used & bit(variable.kind)) == 0) return false;
  if (atom.kind == Atom::Kind::variable) return atom.variable.is(variable);
  return atom.left.uses(variable) || atom.right.uses(variable);
}

void collect(const Index& index, std::vector<Variable>& found) {
  for (const Term& term : index.terms()) {
    const Atom& atom = *term.atom;
    if (atom.kind != Atom::Kind::variable) {
      collect(atom.left, found);
      collect(atom.right, found);
    } else if (std::ranges::none_of(found, [&](auto& v) { return v.is(atom.variable); })) {
      found.push_back(atom.variable);
    }
  }
}

}  // namespace

Index make_atom(Atom::Kind kind, const Index& left, const Index& right, __int128 low,
                __int128 high) {
  if (low == high) return narrow(low);
  const size_t hash = mix(mix(static_cast<size_t>(kind), left.hash()), right.hash());
  const bool is_product = kind == Atom::Kind::product || kind == Atom::Kind::quotient;
  const uint8_t kinds = kinds_used(left) | kinds_used(right) | (is_product ? products_bit : 0);
  const Atom atom{kind, {}, left, right, saturate(low), saturate(high), hash, kinds};
  return {0, {{1, std::make_shared<Atom>(atom)}}};
}

Index combine(Atom::Kind kind, const Index& left, const Index& right) {
  switch (kind) {
    case Atom::Kind::divide:
    case Atom::Kind::quotient: return left / right;
    case Atom::Kind::modulo: return left % right.constant();
    case Atom::Kind::product: return left * right;
    case Atom::Kind::min: return min(left, right);
    default: return max(left, right);
  }
}

Index::Index(const Variable& variable) : Index(variable.low) {
  if (variable.high <= variable.low) return;
  const size_t hash = mix(mix(bit(variable.kind), variable.id), variable.high);
  const Atom atom{Atom::Kind::variable, variable,      {},   {},
                  variable.low,         variable.high, hash, bit(variable.kind)};
  *this = Index(0, {{1, std::make_shared<Atom>(atom)}});
}

Index::Index(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  sort_and_merge(terms);
  while (terms.size() > 1 && (join_digits(constant_, terms) || join_extremes(constant_, terms)))
    sort_and_merge(terms);
  __int128 low = constant_;
  __int128 high = constant_;
  for (const auto& [coefficient, atom] : terms) {
    low += __int128{coefficient} * (coefficient > 0 ? atom->low : atom->high);
    high += __int128{coefficient} * (coefficient > 0 ? atom->high : atom->low);
  }
  const auto is_product = [](const Term& term) { return term.atom->kind == Atom::Kind::product; };
  if (terms.size() > 1 && saturate(high - low) == high - low &&
      std::ranges::any_of(terms, is_product)) {
    const auto [least, most] = shifted_bounds(constant_, terms);
    low = std::max(low, least);
    high = std::min(high, most);
  }
  low_ = terms.empty() ? constant_ : saturate(low);
  high_ = terms.empty() ? constant_ : saturate(high);
  if (!terms.empty()) terms_ = std::make_shared<const Terms>(std::move(terms));
}

std::span<const Term> Index::terms() const {
  return terms_ ? std::span<const Term>(*terms_) : std::span<const Term>();
}

std::optional<Variable> Index::as_variable() const {
  const Atom* atom = sole_atom(*this, Atom::Kind::variable);
  if (!atom || constant_ != 0) return std::nullopt;
  return atom->variable;
}

int64_t Index::divisor() const {
  int64_t result = std::abs(constant_);
  for (const auto& [coefficient, atom] : terms()) {
    int64_t inner = 1;
    if (atom->kind != Atom::Kind::variable && atom->kind != Atom::Kind::divide &&
        atom->kind != Atom::Kind::quotient) {
      inner = std::gcd(atom->left.divisor(), atom->right.divisor());
    }
    result = std::gcd(result, times(coefficient, inner));
  }
  return result;
}

bool Index::uses(Variable::Kind kind) const { return (kinds_used(*this) & bit(kind)) != 0; }

bool Index::has_products() const { return (kinds_used(*this) & products_bit) != 0; }

bool Index::uses(const Variable& variable) const {
  return std::ranges::any_of(terms(), [&](const Term& t) { return atom_uses(*t.atom, variable); });
}

std::vector<Variable> Index::variables() const {
  std::vector<Variable> found;
  collect(*this, found);
  return found;
}

std::optional<int64_t> Index::stride(const Variable& variable) const {
  int64_t result = 0;
  for (const auto& [coefficient, atom] : terms()) {
    if (!atom_uses(*atom, variable)) continue;
    if (atom->kind != Atom::Kind::variable) return std::nullopt;
    result += coefficient;
  }
  return result;
}

Index Index::substitute(const Substitution& substitution) const {
  int64_t constant = constant_;
  Terms result;
  bool changed = false;
  for (const auto& [coefficient, atom] : terms()) {
    std::optional<Index> replacement;
    if (atom->kind == Atom::Kind::variable) {
      replacement = substitution(atom->variable);
    } else {
      const Index left = atom->left.substitute(substitution);
      const Index right = atom->right.substitute(substitution);
      if (left != atom->left || right != atom->right) {
        replacement = combine(atom->kind, left, right);
      }
    }
    if (replacement) {
      changed = true;
      constant = plus(constant, times(replacement->constant(), coefficient));
      append(result, *replacement, coefficient);
    } else {
      result.push_back({coefficient, atom});
    }
  }
  return changed ? Index(constant, std::move(result)) : *this;
}

Index Index::substitute(const Variable& variable, const Index& replacement) const {
  if (!uses(variable)) return *this;
  return substitute([&](const Variable& v) {
    return v.is(variable) ? std::optional(replacement) : std::nullopt;
  });
}

Index Index::substitute(Variable::Kind kind, std::span<const Index> replacements) const {
  if (!uses(kind)) return *this;
  return substitute([&](const Variable& v) -> std::optional<Index> {
    if (v.kind != kind) return std::nullopt;
    expect(v.id < std::ssize(replacements), "every variable has a replacement");
    return replacements[v.id];
  });
}

int64_t Index::evaluate(const std::function<int64_t(const Variable&)>& value_of) const {
  int64_t sum = constant_;
  for (const auto& [coefficient, atom] : terms()) {
    if (atom->kind == Atom::Kind::variable) {
      sum += coefficient * value_of(atom->variable);
      continue;
    }
    const int64_t left = atom->left.evaluate(value_of);
    const int64_t right = atom->right.evaluate(value_of);
    switch (atom->kind) {
      case Atom::Kind::divide: sum += coefficient * floor_div(left, right); break;
      case Atom::Kind::modulo: sum += coefficient * (left - floor_div(left, right) * right); break;
      case Atom::Kind::product: sum += coefficient * left * right; break;
      case Atom::Kind::quotient:
        sum += coefficient * floor_div(left, std::max<int64_t>(right, 1));
        break;
      case Atom::Kind::min: sum += coefficient * std::min(left, right); break;
      default: sum += coefficient * std::max(left, right);
    }
  }
  return sum;
}

size_t Index::hash() const {
  size_t hash = mix(1, constant_);
  for (const Term& term : terms()) hash = mix(mix(hash, term.coefficient), term.atom->hash);
  return hash;
}

int compare(const Index& a, const Index& b) {
  const auto left = a.terms();
  const auto right = b.terms();
  if (left.size() != right.size()) return order(left.size(), right.size());
  if (a.constant() != b.constant()) return order(a.constant(), b.constant());
  if (left.data() == right.data()) return 0;
  for (size_t i = 0; i < left.size(); ++i) {
    if (const int result = order(left[i].coefficient, right[i].coefficient)) return result;
    if (const int result = compare(*left[i].atom, *right[i].atom)) return result;
  }
  return 0;
}

Index operator+(const Index& a, const Index& b) {
  if (b.is_constant() && b.constant() == 0) return a;
  if (a.is_constant() && a.constant() == 0) return b;
  Terms terms;
  terms.reserve(a.terms().size() + b.terms().size());
  append(terms, a, 1);
  append(terms, b, 1);
  return {plus(a.constant(), b.constant()), std::move(terms)};
}

Index operator-(const Index& a, const Index& b) { return a + -b; }
Index operator-(const Index& a) { return a * -1; }

Index operator*(const Index& a, int64_t factor) {
  if (factor == 1) return a;
  Terms terms;
  append(terms, a, factor);
  return {times(a.constant(), factor), std::move(terms)};
}

Index operator/(const Index& a, int64_t divisor) {
  expect(divisor > 0, "an index is divided by a positive number");
  if (a.is_constant()) return floor_div(a.constant(), divisor);
  const Split parts = split(a, divisor);
  const auto& [quotient, rest] = parts;
  if (parts.is_exact(divisor)) return quotient;
  if (const int64_t factor = exact_factor(rest, divisor); factor > 1) {
    return quotient + split(rest, factor).quotient / (divisor / factor);
  }
  if (const Atom* inner = sole_atom(rest, Atom::Kind::divide)) {
    const int64_t k = inner->right.constant();
    return quotient + (inner->left + times(rest.constant(), k)) / times(k, divisor);
  }
  if (const Atom* inner = sole_atom(rest, Atom::Kind::modulo);
      inner && rest.constant() == 0 && inner->right.constant() % divisor == 0) {
    return quotient + inner->left / divisor % (inner->right.constant() / divisor);
  }
  return quotient + make_atom(Atom::Kind::divide, rest, divisor, floor_div(rest.low(), divisor),
                              floor_div(rest.high(), divisor));
}

Index operator%(const Index& a, int64_t divisor) {
  expect(divisor > 0, "an index is divided by a positive number");
  const Split parts = split(a, divisor);
  const Index& rest = parts.rest;
  if (parts.is_exact(divisor)) return rest;
  if (const int64_t factor = exact_factor(rest, divisor); factor > 1) {
    const Split digits = split(rest, factor);
    return digits.quotient % (divisor / factor) * factor + digits.rest;
  }
  for (const auto& [coefficient, atom] : rest.terms()) {
    if (atom->kind == Atom::Kind::modulo &&
        __int128{coefficient} * atom->right.constant() % divisor == 0) {
      return (rest - Index(0, {{coefficient, atom}}) + atom->left * coefficient) % divisor;
    }
  }
  return make_atom(Atom::Kind::modulo, rest, divisor, 0, divisor - 1);
}

Index min(const Index& a, const Index& b) {
  if (are_apart(a, b)) return a.low() < b.low() ? a : b;
  const Index difference = a - b;
  if (difference.high() <= 0) return a;
  if (difference.low() >= 0) return b;
  if (compare(a, b) < 0) return min(b, a);
  if (const std::optional<Index> merged = merge_limits(Atom::Kind::min, a, b)) return *merged;
  return make_atom(Atom::Kind::min, a, b, std::min(a.low(), b.low()), std::min(a.high(), b.high()));
}

Index max(const Index& a, const Index& b) {
  if (are_apart(a, b)) return a.low() < b.low() ? b : a;
  const Index difference = a - b;
  if (difference.low() >= 0) return a;
  if (difference.high() <= 0) return b;
  if (compare(a, b) < 0) return max(b, a);
  if (const std::optional<Index> merged = merge_limits(Atom::Kind::max, a, b)) return *merged;
  return make_atom(Atom::Kind::max, a, b, std::max(a.low(), b.low()), std::max(a.high(), b.high()));
}

}  // namespace ingot
