// Products and quotients of indices. An index is a polynomial whose unknowns are the atoms that are
// not products themselves.
#include "ir/polynomial.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "ir/error.h"

namespace ingot {
namespace {

/// Factors are sorted.
struct Monomial {
  int64_t coefficient;
  std::vector<Index> factors;
};

bool precedes(const Index& a, const Index& b) { return compare(a, b) < 0; }

std::vector<Monomial> monomials_of(const Index& index) {
  std::vector<Monomial> all;
  if (index.constant() != 0) all.push_back({index.constant(), {}});
  for (const Term& term : index.terms()) all.push_back({term.coefficient, factors_of(term)});
  return all;
}

Index to_index(const Monomial& monomial) {
  constexpr size_t most_factors = 8;
  if (monomial.factors.size() > most_factors)
    fail("a size is the product of more than {} variable lengths", most_factors);
  Index result = 1;
  for (const Index& factor : monomial.factors) {
    const auto [low, high] = std::ranges::minmax(
        {__int128{result.low()} * factor.low(), __int128{result.low()} * factor.high(),
         __int128{result.high()} * factor.low(), __int128{result.high()} * factor.high()});
    result = result == 1 ? factor : make_atom(Atom::Kind::product, result, factor, low, high);
  }
  return result * monomial.coefficient;
}

/// Graded lexicographic order, in which long division ends.
bool is_lower(const Monomial& a, const Monomial& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() < b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, precedes);
}

/// The highest of the dividend's terms that `leading` divides, over it.
std::optional<Index> next_digit(const Index& dividend, const Monomial& leading) {
  std::vector<Monomial> terms = monomials_of(dividend);
  std::erase_if(terms, [&](const Monomial& term) {
    return term.coefficient % leading.coefficient != 0 ||
           !std::ranges::includes(term.factors, leading.factors, precedes);
  });
  if (terms.empty()) return std::nullopt;
  const Monomial highest = std::ranges::max(terms, is_lower);
  Monomial digit{highest.coefficient / leading.coefficient, {}};
  std::ranges::set_difference(highest.factors, leading.factors, std::back_inserter(digit.factors),
                              precedes);
  return to_index(digit);
}

int64_t content_of(const Index& index) {
  int64_t content = index.constant();
  for (const Term& term : index.terms()) content = std::gcd(content, term.coefficient);
  return content;
}

}  // namespace

std::vector<Index> factors_of(const Term& term) {
  if (term.atom->kind != Atom::Kind::product) return {Index(0, {{1, term.atom}})};
  std::vector<Index> factors = factors_of(term.atom->left.terms()[0]);
  factors.push_back(term.atom->right);
  return factors;
}

std::pair<__int128, __int128> shifted_bounds(int64_t constant, std::span<const Term> terms) {
  const auto by_factors = [](const std::vector<Index>& a, const std::vector<Index>& b) {
    return std::ranges::lexicographical_compare(a, b, precedes);
  };
  // A factor f is f.low() + t. These are the coefficients of the products of such t.
  std::map<std::vector<Index>, __int128, decltype(by_factors)> shifted{{{}, constant}};
  for (const Term& term : terms) {
    const std::vector<Index> factors = factors_of(term);
    for (unsigned chosen = 0; chosen < 1U << factors.size(); ++chosen) {
      std::vector<Index> varying;
      __int128 coefficient = term.coefficient;
      for (size_t i = 0; i < factors.size(); ++i) {
        if ((chosen >> i & 1) != 0) varying.push_back(factors[i]);
        if ((chosen >> i & 1) == 0) coefficient *= factors[i].low();
      }
      shifted[varying] += coefficient;
    }
  }
  __int128 low = 0;
  __int128 high = 0;
  for (auto [varying, reach] : shifted) {
    for (const Index& factor : varying) reach *= factor.high() - factor.low();
    if (reach < 0 || varying.empty()) low += reach;
    if (reach > 0 || varying.empty()) high += reach;
  }
  return {low, high};
}

Index operator*(const Index& a, const Index& b) {
  if (b.is_constant()) return a * b.constant();
  if (a.is_constant()) return b * a.constant();
  Index sum;
  for (const Monomial& left : monomials_of(a)) {
    for (const Monomial& right : monomials_of(b)) {
      Monomial both{left.coefficient, {}};
      std::ranges::merge(left.factors, right.factors, std::back_inserter(both.factors), precedes);
      sum = sum + to_index(both) * right.coefficient;
    }
  }
  return sum;
}

Index operator/(const Index& a, const Index& divisor) {
  if (divisor.is_constant()) return a / std::max<int64_t>(divisor.constant(), 1);
  if (const int64_t content = content_of(divisor); content > 1)
    return a / content / (divisor / content);
  const Monomial leading = std::ranges::max(monomials_of(divisor), is_lower);
  Index whole;
  Index rest = a;
  while (const std::optional<Index> digit = next_digit(rest, leading)) {
    whole = whole + *digit;
    rest = rest - *digit * divisor;
  }
  const int64_t least = std::max<int64_t>(divisor.low(), 1);
  const int64_t most = std::max(divisor.high(), least);
  return whole + make_atom(Atom::Kind::quotient, rest, divisor,
                           floor_div(rest.low(), rest.low() < 0 ? least : most),
                           floor_div(rest.high(), rest.high() < 0 ? most : least));
}

/// No atom of its own, so that a quotient and a remainder join up again by plain arithmetic.
Index operator%(const Index& a, const Index& divisor) {
  if (divisor.is_constant()) return a % std::max<int64_t>(divisor.constant(), 1);
  return a - a / divisor * divisor;
}

}  // namespace ingot
