#include "ir/access.h"

#include <algorithm>

#include "ir/error.h"

namespace ingot {
namespace {

/// A mixed-radix digit: the term `weight` × (axis / `unit` % `size`) of a row-major position.
struct Digit {
  int64_t weight;
  int axis;
  int64_t unit;
  int64_t size;
};

std::optional<Digit> as_digit(const Term& term) {
  Digit digit{term.coefficient, 0, 1, term.atom->high + 1};
  Index inner(0, {{1, term.atom}});
  for (const Atom::Kind kind : {Atom::Kind::modulo, Atom::Kind::divide}) {
    if (inner.terms().size() != 1) return std::nullopt;
    const Term sole = inner.terms()[0];
    if (sole.atom->kind != kind) continue;
    if (sole.coefficient != 1 || inner.constant() != 0) return std::nullopt;
    if (kind == Atom::Kind::divide) digit.unit = sole.atom->right.constant();
    inner = sole.atom->left;
  }
  const std::optional<Variable> variable = inner.as_variable();
  if (!variable || variable->kind != Variable::Kind::axis) return std::nullopt;
  digit.axis = variable->id;
  return digit;
}

/// Whether the digits, by their `place`, count from 0 to `total` without gap or overlap.
bool tile(std::vector<Digit> digits, int64_t Digit::* place, int64_t total) {
  std::ranges::sort(digits, {}, place);
  int64_t next = 1;
  for (const Digit& digit : digits) {
    if (digit.*place != next) return false;
    next *= digit.size;
  }
  return next == total;
}

/// Reasoning by bounds holds for run-time extents only if each of them is carried over whole.
bool keeps_symbolic_axes(const Indices& coordinates, const Shape& from, const Shape& to) {
  const auto is_symbolic = [](const Index& extent) { return !extent.is_constant(); };
  for (size_t i = 0; i < to.size(); ++i) {
    if (!is_symbolic(to[i])) continue;
    const std::optional<Variable> variable = coordinates[i].as_variable();
    if (!variable || variable->kind != Variable::Kind::axis || from[variable->id] != to[i]) {
      return false;
    }
  }
  return std::ranges::count_if(from, is_symbolic) == std::ranges::count_if(to, is_symbolic);
}

/// 1 if an index never falls as a variable grows, -1 if it never rises, and 0 if that is not plain.
int direction(const Index& index, const Variable& variable) {
  int common = 0;
  for (const auto& [coefficient, atom] : index.terms()) {
    if (!Index(0, {{1, atom}}).uses(variable)) continue;
    int own = atom->kind == Atom::Kind::variable ? 1 : 0;
    if (atom->kind == Atom::Kind::divide) own = direction(atom->left, variable);
    if (coefficient < 0) own = -own;
    if (own == 0 || own == -common) return 0;
    common = own;
  }
  return common;
}

/// Whether 0 <= `index` < `end` plainly holds all over a domain.
bool stays_below(const Index& index, const Index& end, const Shape& domain) {
  Index least = index;
  Index most = index;
  for (const Variable& v : index.variables()) {
    if (v.kind != Variable::Kind::axis) continue;
    const int way = direction(index, v);
    if (way == 0 || v.id >= std::ssize(domain)) return false;
    least = least.substitute(v, way < 0 ? domain[v.id] - 1 : 0);
    most = most.substitute(v, way < 0 ? 0 : domain[v.id] - 1);
  }
  return least.low() >= 0 && (end - most).low() > 0;
}

bool has_variable_stride(const Index& index) {
  return index.has_products() && std::ranges::any_of(index.terms(), [](const Term& term) {
           const Atom& atom = *term.atom;
           if (atom.kind != Atom::Kind::product && atom.kind != Atom::Kind::quotient)
             return has_variable_stride(atom.left) || has_variable_stride(atom.right);
           const Index whole(0, {term});
           return whole.uses(Variable::Kind::axis) || whole.uses(Variable::Kind::loaded);
         });
}

}  // namespace

Shape to_shape(std::span<const int64_t> dims) { return {dims.begin(), dims.end()}; }

Dims bounds(const Shape& shape) {
  Dims dims;
  for (const Index& extent : shape) dims.push_back(extent.high());
  return dims;
}

bool is_static(const Shape& shape) { return std::ranges::all_of(shape, &Index::is_constant); }

int64_t element_count(std::span<const int64_t> dims) {
  // An empty tensor has strides too, so its other extents must not overflow either.
  int64_t count = 1;
  for (const int64_t dim : dims) {
    if (__builtin_mul_overflow(count, dim == 0 ? 1 : dim, &count) || count > int64_t{1} << 56) {
      fail("a tensor of shape {} has too many elements", to_string(to_shape(dims)));
    }
  }
  return std::ranges::count(dims, 0) > 0 ? 0 : count;
}

int64_t element_count(const Shape& shape) { return element_count(bounds(shape)); }

Dims row_major_strides(std::span<const int64_t> dims) {
  Dims strides(dims.size(), 1);
  for (size_t i = dims.size(); i-- > 1;) {
    strides[i - 1] = strides[i] * std::max<int64_t>(dims[i], 1);
  }
  return strides;
}

Index axis(int number, const Index& extent) {
  return Index(Variable{Variable::Kind::axis, number, 0, extent.high() - 1});
}

Indices axes(const Shape& extents, int first) {
  Indices result;
  for (const Index& extent : extents) result.push_back(axis(first++, extent));
  return result;
}

Index loaded(int number, const Index& extent) {
  return Index(Variable{Variable::Kind::loaded, number, 0, extent.high() - 1});
}

Index flatten(std::span<const Index> coordinates, std::span<const int64_t> dims) {
  expect(coordinates.size() == dims.size(), "there is a coordinate for each axis");
  Index position;
  for (size_t i = 0; i < dims.size(); ++i) position = position * dims[i] + coordinates[i];
  return position;
}

Indices unflatten(const Index& position, std::span<const int64_t> dims) {
  const Dims strides = row_major_strides(dims);
  Indices coordinates;
  bool outermost = true;
  for (size_t i = 0; i < dims.size(); ++i) {
    if (dims[i] <= 1) {
      coordinates.emplace_back(0);
      continue;
    }
    coordinates.push_back(outermost ? position / strides[i] : position / strides[i] % dims[i]);
    outermost = false;
  }
  return coordinates;
}

Index flatten(std::span<const Index> coordinates, std::span<const Index> extents) {
  expect(coordinates.size() == extents.size(), "there is a coordinate for each axis");
  Index position;
  for (size_t i = 0; i < extents.size(); ++i) position = position * extents[i] + coordinates[i];
  return position;
}

Indices unflatten(const Index& position, std::span<const Index> extents) {
  const auto is_long = [](const Index& extent) { return extent.high() > 1; };
  const auto outermost = std::ranges::find_if(extents, is_long) - extents.begin();
  Indices coordinates(extents.size());
  Index rest = position;
  for (auto i = std::ssize(extents); i-- > outermost;) {
    if (!is_long(extents[i])) continue;
    coordinates[i] = i == outermost ? rest : rest % extents[i];
    rest = rest / extents[i];
  }
  return coordinates;
}

Index within(const Index& index, const Shape& domain) {
  if (!index.has_products()) return index;
  Index sum = index.constant();
  for (const Term& term : index.terms()) {
    const Atom& atom = *term.atom;
    Index part(0, {{1, term.atom}});
    if (part.has_products()) {
      const Index left = within(atom.left, domain);
      const Index right = within(atom.right, domain);
      if (atom.kind == Atom::Kind::quotient && stays_below(left, right, domain)) continue;
      if (left != atom.left || right != atom.right)
        part = within(combine(atom.kind, left, right), domain);
    }
    sum = sum + part * term.coefficient;
  }
  return sum;
}

void add_guard(Indices& guards, const Index& guard) {
  if (guard.low() < 0 && std::ranges::count(guards, guard) == 0) guards.push_back(guard);
}

Access Access::padded(Indices coordinates, const Shape& operand, Scalar fill) {
  expect(coordinates.size() == operand.size(), "there is a coordinate for each axis");
  Indices guards;
  for (size_t i = 0; i < operand.size(); ++i) {
    add_guard(guards, coordinates[i]);
    add_guard(guards, operand[i] - 1 - coordinates[i]);
  }
  return {std::move(coordinates), std::move(guards), fill};
}

Access Access::at(std::span<const Index> replacements) const {
  return substitute([&](const Variable& variable) -> std::optional<Index> {
    if (variable.kind != Variable::Kind::axis) return std::nullopt;
    expect(variable.id < std::ssize(replacements), "every axis has a replacement");
    return replacements[variable.id];
  });
}

Access Access::substitute(const Index::Substitution& substitution) const {
  Access result{.fill = fill};
  for (const Index& index : coordinates)
    result.coordinates.push_back(index.substitute(substitution));
  for (const Index& guard : guards) add_guard(result.guards, guard.substitute(substitution));
  return result;
}

Access Access::within(const Shape& domain) const {
  Access result{.fill = fill};
  for (const Index& index : coordinates) result.coordinates.push_back(ingot::within(index, domain));
  for (const Index& guard : guards) add_guard(result.guards, ingot::within(guard, domain));
  return result;
}

bool Access::has_variable_strides() const {
  return std::ranges::any_of(coordinates, has_variable_stride) ||
         std::ranges::any_of(guards, has_variable_stride);
}

bool Access::uses(const Variable& variable) const {
  const auto uses_it = [&](const Index& index) { return index.uses(variable); };
  return std::ranges::any_of(coordinates, uses_it) || std::ranges::any_of(guards, uses_it);
}

bool Access::is_identity(const Shape& shape, const Shape& operand) const {
  return guards.empty() && shape == operand && coordinates == axes(shape);
}

bool Access::operator==(const Access& other) const {
  return coordinates == other.coordinates && guards == other.guards &&
         (guards.empty() || fill == other.fill);
}

std::optional<Access> compose(const Access& outer, const Access& inner) {
  Access result = inner.at(outer.coordinates);
  if (outer.guards.empty()) return result;
  if (!result.guards.empty() && result.fill != outer.fill) return std::nullopt;
  for (const Index& guard : outer.guards) add_guard(result.guards, guard);
  result.fill = outer.fill;
  return result;
}

std::optional<Indices> invert(const Indices& coordinates, const Shape& from, const Shape& to) {
  const int64_t count = element_count(to);
  if (count == 0 || count != element_count(from)) return std::nullopt;
  if (!keeps_symbolic_axes(coordinates, from, to)) return std::nullopt;
  const Index position = flatten(coordinates, bounds(to));
  if (position.constant() != 0) return std::nullopt;

  std::vector<Digit> digits;
  for (const Term& term : position.terms()) {
    const std::optional<Digit> digit = as_digit(term);
    if (!digit || digit->axis >= std::ssize(from)) return std::nullopt;
    digits.push_back(*digit);
  }
  if (!tile(digits, &Digit::weight, count)) return std::nullopt;

  const Index back = flatten(axes(to), bounds(to));
  Indices result(from.size());
  for (int i = 0; i < std::ssize(from); ++i) {
    std::vector<Digit> own = digits;
    std::erase_if(own, [&](const Digit& digit) { return digit.axis != i; });
    if (!tile(own, &Digit::unit, from[i].high())) return std::nullopt;
    for (const Digit& digit : own) {
      result[i] = result[i] + back / digit.weight % digit.size * digit.unit;
    }
  }
  return result;
}

}  // namespace ingot
