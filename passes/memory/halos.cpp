#include "passes/memory/halos.h"

#include <algorithm>

#include "passes/graph/rewrite.h"
#include "passes/graph/simplify_access.h"

namespace ingot {
namespace {

int nesting(const Term& term) {
  int depth = 0;
  for (const Index& side : {term.atom->left, term.atom->right}) {
    for (const Term& inner : side.terms()) depth = std::max(depth, 1 + nesting(inner));
  }
  return depth;
}

/// A bound that sees a length and its quotients move together, as in 2 (n / 2) - n. It takes up to
/// `steps` atoms apart, the outermost first.
int64_t upper_bound(const Index& index, int steps = 6) {
  constexpr int64_t longest_stride = 1 << 10;
  const auto is_moderate = [](const Index& i) { return std::max(-i.low(), i.high()) >> 40 == 0; };
  if (index.is_constant() || steps == 0 || !is_moderate(index)) return index.high();
  const Term term = std::ranges::max(index.terms(), {}, nesting);
  const Atom& atom = *term.atom;
  const Index rest = index - Index(0, {term});
  if (!is_moderate(rest) || !is_moderate(atom.left) || !is_moderate(atom.right))
    return index.high();
  const auto with = [&](const Index& part, int64_t scale) {
    return floor_div(upper_bound(rest * scale + part * term.coefficient, steps - 1), scale);
  };
  int64_t bound = index.high();
  if (atom.kind == Atom::Kind::divide && atom.right.constant() <= longest_stride) {
    const int64_t divisor = atom.right.constant();
    bound = with(term.coefficient > 0 ? atom.left : atom.left - (divisor - 1), divisor);
  } else if (atom.kind == Atom::Kind::min || atom.kind == Atom::Kind::max) {
    const auto [least, most] = std::ranges::minmax({with(atom.left, 1), with(atom.right, 1)});
    bound = (atom.kind == Atom::Kind::max) == (term.coefficient > 0) ? most : least;
  }
  return std::min(bound, index.high());
}

/// How many positions from `extent` on a reader's coordinate may reach.
int64_t overhang(const Node& reader, const Index& coordinate, const Index& extent) {
  return upper_bound(-least_over(extent - 1 - coordinate, domain_of(reader)));
}

int64_t margin(const Layout& layout, const Shape& shape, size_t axis) {
  return layout.extents[axis].high() - layout.origin[axis].constant() - shape[axis].high();
}

}  // namespace

void widen_halo(const Node& reader, const Access& access, const Shape& shape, Layout& layout) {
  if (access.guards.empty() || (layout.halo && layout.halo != access.fill)) return;
  const auto is_guarded = [&](const Index& guard) {
    return std::ranges::count(access.guards, guard) > 0;
  };
  Layout wider = layout;
  for (size_t i = 0; i < shape.size(); ++i) {
    const Index& coordinate = access.coordinates[i];
    int64_t before = layout.origin[i].constant();
    int64_t after = margin(layout, shape, i);
    if (is_guarded(coordinate)) before = std::max(before, -coordinate.low());
    if (is_guarded(shape[i] - 1 - coordinate)) {
      after = std::max(after, shape[i].is_constant() ? coordinate.high() + 1 - shape[i].constant()
                                                     : overhang(reader, coordinate, shape[i]));
    }
    wider.origin[i] = before;
    wider.extents[i] = before + shape[i] + after;
  }
  constexpr int64_t most_growth = 16;
  if (wider.extents == layout.extents) return;
  if (element_count(wider.extents) > most_growth * element_count(shape)) return;
  wider.halo = access.fill;
  layout = std::move(wider);
}

Access within_halo(const Node& reader, Access access, const Shape& shape, const Layout& layout) {
  if (layout.halo != access.fill || is_static(shape)) return access;
  // One expression can be the guard of two axes, and both must be able to do without it.
  std::erase_if(access.guards, [&](const Index& guard) {
    bool is_covered = false;
    for (size_t i = 0; i < shape.size(); ++i) {
      const Index& coordinate = access.coordinates[i];
      if (guard == coordinate) return false;
      if (guard != shape[i] - 1 - coordinate) continue;
      if (shape[i].is_constant() ||
          overhang(reader, coordinate, shape[i]) > margin(layout, shape, i))
        return false;
      is_covered = true;
    }
    return is_covered;
  });
  return access;
}

Shape with_margins(const Shape& shape, const Layout& layout) {
  Shape extents = shape;
  for (size_t i = 0; layout.halo && i < shape.size(); ++i) {
    if (!shape[i].is_constant()) extents[i] = shape[i] + margin(layout, shape, i);
  }
  return extents;
}

}  // namespace ingot
