#include "aot/import/ops/lengths.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace ingot::ops {
namespace {

/// Sums and small multiples of numbers below this cannot overflow.
constexpr int64_t largest = int64_t{1} << 44;

bool is_moderate(const Index& index) { return index.low() > -largest && index.high() < largest; }
int64_t width(const Variable& variable) { return variable.high - variable.low + 1; }

bool is_linear(const Index& index) {
  return std::ranges::all_of(
      index.terms(), [](const Term& term) { return term.atom->kind == Atom::Kind::variable; });
}

int64_t count_atoms(const Index& index) {
  int64_t count = 0;
  for (const Term& term : index.terms())
    count += 1 + count_atoms(term.atom->left) + count_atoms(term.atom->right);
  return count;
}

/// The value with each variable `steps` above its least, or as near as its range allows.
int64_t sample(const Index& index, int64_t steps) {
  return index.evaluate([&](const Variable& v) { return std::min(v.low + steps, v.high); });
}

/// Taking the variable's values one residue of `period` at a time removes a division or a modulo.
struct Cycle {
  Variable variable;
  int64_t period;
};

std::optional<Cycle> find_cycle(const Index& index) {
  for (const Term& term : index.terms()) {
    const Atom& atom = *term.atom;
    if (const std::optional<Cycle> inner = find_cycle(atom.left)) return inner;
    if (const std::optional<Cycle> inner = find_cycle(atom.right)) return inner;
    if (atom.kind != Atom::Kind::divide && atom.kind != Atom::Kind::modulo) continue;
    for (const auto& [coefficient, part] : atom.left.terms()) {
      const int64_t period = atom.right.constant() / std::gcd(atom.right.constant(), coefficient);
      if (part->kind == Atom::Kind::variable && period > 1 && period < width(part->variable))
        return Cycle{part->variable, period};
    }
  }
  return std::nullopt;
}

/// Branch and bound: intervals settle a case, or it is enumerated, or split into simpler cases.
class Prover {
 public:
  bool never_negative(const Index& index) {
    if (index.low() >= 0) return true;
    if (is_linear(index) || !is_moderate(index)) return false;
    const int64_t atoms = count_atoms(index);
    budget_ -= atoms * cost_of_rewriting;
    if (budget_ < 0 || sample(index, 0) < 0 || sample(index, largest) < 0) return false;
    const std::vector<Variable> variables = index.variables();
    double points = 1;
    for (const Variable& variable : variables) points *= static_cast<double>(width(variable));
    if (points <= few_points) {
      budget_ -= atoms * static_cast<int64_t>(points);
      return by_enumeration(index, variables);
    }
    if (by_either_operand(index)) return true;
    if (const std::optional<Cycle> cycle = find_cycle(index)) return by_residues(index, *cycle);
    return by_halves(index, std::ranges::max(variables, {}, width));
  }

 private:
  static constexpr int64_t cost_of_rewriting = 32;
  static constexpr double few_points = 1024;

  static bool by_enumeration(const Index& index, std::vector<Variable> point) {
    const std::vector<Variable> ranges = point;
    const std::function<int64_t(const Variable&)> value_of = [&](const Variable& variable) {
      return std::ranges::find_if(point, [&](auto& v) { return v.is(variable); })->low;
    };
    while (index.evaluate(value_of) >= 0) {
      size_t i = 0;
      for (; i < point.size() && point[i].low == point[i].high; ++i) point[i] = ranges[i];
      if (i == point.size()) return true;
      ++point[i].low;
    }
    return false;
  }

  /// A minimum or maximum is one of its operands. If it raises the sum, one case is proof enough.
  bool by_either_operand(const Index& index) {
    for (const Term& term : index.terms()) {
      const Atom& atom = *term.atom;
      if (atom.kind != Atom::Kind::min && atom.kind != Atom::Kind::max) continue;
      const auto holds_with = [&](const Index& operand) {
        return never_negative(index - Index(0, {term}) + operand * term.coefficient);
      };
      const bool raises = (atom.kind == Atom::Kind::max) == (term.coefficient > 0);
      return raises ? holds_with(atom.left) || holds_with(atom.right)
                    : holds_with(atom.left) && holds_with(atom.right);
    }
    return false;
  }

  bool by_residues(const Index& index, const Cycle& cycle) {
    const auto& [variable, period] = cycle;
    for (int64_t first = variable.low; first < variable.low + period; ++first) {
      const Index turns(Variable{variable.kind, variable.id, 0, (variable.high - first) / period});
      if (--budget_ < 0 || !never_negative(index.substitute(variable, turns * period + first)))
        return false;
      budget_ -= cost_of_rewriting;
    }
    return true;
  }

  bool by_halves(const Index& index, const Variable& variable) {
    Variable lower = variable;
    Variable upper = variable;
    lower.high = std::midpoint(variable.low, variable.high);
    upper.low = lower.high + 1;
    return never_negative(index.substitute(variable, Index(lower))) &&
           never_negative(index.substitute(variable, Index(upper)));
  }

  int64_t budget_ = 1 << 20;  // in evaluations of an atom
};

/// The linear expression that agrees with `index` where all variables are least, and one step on.
Index tangent(const Index& index) {
  const int64_t origin = sample(index, 0);
  Index line = origin;
  for (const Variable& variable : index.variables()) {
    const int64_t next =
        index.evaluate([&](const Variable& v) { return v.low + (v.is(variable) ? 1 : 0); });
    line = line + (Index(variable) - variable.low) * (next - origin);
  }
  return line;
}

struct Fraction {
  int64_t numerator;
  int64_t denominator;
};

}  // namespace

bool never_negative(const Index& index) { return Prover().never_negative(index); }

bool always_equal(const Index& a, const Index& b) {
  return a == b || (is_moderate(a) && is_moderate(b) && sample(a, largest) == sample(b, largest) &&
                    never_negative(a - b) && never_negative(b - a));
}

bool may_be_equal(const Index& a, const Index& b) {
  if (a.high() < b.low() || b.high() < a.low()) return false;
  const Index difference = a - b;
  const int64_t step = (difference - difference.constant()).divisor();
  if (step != 0 && difference.constant() % step != 0) return false;
  return !never_negative(max(difference, -difference) - 1);
}

Index simplest(const Index& index) {
  if (is_linear(index) || !is_moderate(index)) return index;
  if (Index line = tangent(index); always_equal(index, line)) return line;
  int64_t factor = sample(index, largest);
  for (int64_t steps = 0; steps < factor && factor > index.divisor(); steps += 1 + (steps / 4))
    factor = std::gcd(factor, sample(index, steps));
  const bool is_hidden = factor > index.divisor() && never_negative(-(index % factor));
  return is_hidden ? index / factor * factor : index;
}

Index choose(const Index& condition, const Index& if_true, const Index& if_false) {
  const Index change = if_true - if_false;
  if (change.is_constant()) return if_false + condition * change.constant();
  const Index reach = condition * std::max(change.high(), -change.low());
  const Index chosen = if_false + clamp(change, -reach, reach);
  for (const Index& plain : {if_true, if_false, min(if_true, if_false), max(if_true, if_false)}) {
    if (always_equal(chosen, plain)) return plain;
  }
  return clamp(chosen, std::min(if_true.low(), if_false.low()),
               std::max(if_true.high(), if_false.high()));
}

std::optional<Index> fit_rounded_line(
    const Index& length, const std::function<std::optional<int64_t>(int64_t)>& function) {
  constexpr int64_t most_points = 1 << 22;
  constexpr int64_t most_slopes = 1 << 14;
  if (!is_moderate(length)) return std::nullopt;
  const int64_t step = std::max<int64_t>(length.divisor(), 1);
  const int64_t first = ceil_div(length.low(), step);
  const int64_t count = floor_div(length.high(), step) - first + 1;
  if (count > most_points) return std::nullopt;

  // Descends the Stern-Brocot tree, so the slope that it finds is the simplest that fits.
  std::vector<int64_t> values;
  Fraction below{0, 1};
  Fraction above{1, 0};
  Fraction slope = below;
  for (int64_t tries = 0, work = 0; tries < most_slopes && work < 16 * most_points; ++tries) {
    const auto [p, q] = slope;
    // The offsets r for which (p × i + r) / q is right at all points so far.
    int64_t least = INT64_MIN;
    int64_t most = INT64_MAX;
    bool is_too_flat = false;
    for (int64_t i = 0; i < count && least <= most; ++i, ++work) {
      if (i == std::ssize(values)) {
        const std::optional<int64_t> value = function((first + i) * step);
        if (!value || std::abs(*value) > INT32_MAX) return std::nullopt;
        values.push_back(*value);
      }
      const int64_t offset = (q * values[i]) - (p * i);
      is_too_flat = offset > most;
      least = std::max(least, offset);
      most = std::min(most, offset + q - 1);
    }
    if (least <= most) return ((length / step - first) * p + least) / q;
    (is_too_flat ? below : above) = slope;
    slope = {below.numerator + above.numerator, below.denominator + above.denominator};
    if (slope.numerator == 0 || std::max(slope.numerator, slope.denominator) > most_points) break;
  }
  return std::nullopt;
}

}  // namespace ingot::ops
