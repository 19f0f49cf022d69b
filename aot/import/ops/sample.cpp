#include "aot/import/ops/sample.h"

#include "aot/import/ops/indexing.h"

namespace ingot::ops {
namespace {

using Border = Sampling::Border;

/// One neighbour along an axis. An absent weight is one, and an absent `inside` is true.
struct Tap {
  Value index;
  Value weight;
  Value inside;
};

Value bring_inside(Value at, Value last, Border border) {
  if (border == Border::mirror_at_centres || border == Border::mirror_at_rims) {
    const double margin = border == Border::mirror_at_rims ? 0.5 : 0;
    const Value width = last + 2 * margin;
    const Value phase = abs(at + margin);
    const Value folded = phase - floor(phase / (2 * width)) * (2 * width);
    at = select(equal(width, 0), 0, minimum(folded, 2 * width - folded) - margin);
  }
  return clip(at, 0, last);
}

std::vector<Tap> taps_along(Value at, const Index& extent, const Sampling& how) {
  constexpr double cubic_coefficient = -0.75;
  const Value last = iota(at.graph(), at.dtype(), {}, extent - 1);
  const bool is_cubic = how.filter == Resize::Filter::cubic;
  // The nearest pixel is chosen before it is mirrored, which decides where a tie falls.
  if (how.border != Border::zeros && how.filter == Resize::Filter::linear)
    at = bring_inside(at, last, how.border);
  const auto tap = [&](Value pixel, Value weight) {
    return Tap{
        convert(round(bring_inside(pixel, last, how.border)), DType::i32), weight,
        how.border == Border::zeros ? less_equal(0, pixel) & less_equal(pixel, last) : Value()};
  };
  if (how.filter == Resize::Filter::nearest) return {tap(round(at), {})};
  std::vector<Tap> taps;
  const int reach = is_cubic ? 2 : 1;
  for (int offset = 1 - reach; offset <= reach; ++offset) {
    const Value pixel = floor(at) + offset;
    const Value distance = abs(at - pixel);
    taps.push_back(tap(pixel, is_cubic ? cubic_weight(distance, cubic_coefficient) : 1 - distance));
  }
  return taps;
}

/// Combines the neighbours along the axes that `indices` do not cover yet.
Value combine_from(Value image, const Sampling& how, const std::vector<std::vector<Tap>>& taps,
                   const Values& indices) {
  const size_t next = indices.size() - how.indices.size();
  if (next == taps.size()) {
    Indices coordinates = how.leading;
    for (int i = 2; i < image.rank(); ++i) {
      coordinates.push_back(loaded(static_cast<int>(how.indices.size()) + i - 2, image.extent(i)));
    }
    return gather(image, indices, how.shape, coordinates);
  }
  Value total;
  for (const Tap& tap : taps[next]) {
    Values chosen = indices;
    chosen.push_back(tap.index);
    Value term = combine_from(image, how, taps, chosen);
    if (tap.weight) term = convert(term, tap.weight.dtype()) * tap.weight;
    if (tap.inside) term = select(tap.inside, term, 0);
    total = total ? apply(how.combine, {total, term}) : term;
  }
  return total;
}

}  // namespace

Value sample(Value image, const Sampling& how) {
  constexpr size_t most_axes = 4;  // the number of neighbours is exponential in this
  if (how.positions.size() > most_axes) fail("sampling is limited to {} spatial axes", most_axes);
  require_rank(image, static_cast<int>(how.positions.size()) + 2, "the image");
  std::vector<std::vector<Tap>> taps;
  for (const Value at : how.positions)
    taps.push_back(taps_along(at, image.extent(2 + std::ssize(taps)), how));
  return combine_from(image, how, taps, how.indices);
}

}  // namespace ingot::ops
