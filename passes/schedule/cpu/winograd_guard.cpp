#include "passes/schedule/cpu/winograd_guard.h"

#include <algorithm>
#include <map>

#include "passes/schedule/cpu/loops.h"
#include "passes/schedule/writer/reduction.h"

namespace ingot::cpu {
namespace {

/// How far a patch's largest input may exceed a window's, which costs that window three bits.
/// Trained ResNets stay below it on photographs.
constexpr double most_contrast = 8;
/// Far below where a transform could overflow although the direct sum does not.
constexpr double most_magnitude = 0x1p64;

/// Each place in a box, in row-major order.
std::vector<Dims> places_in(const Dims& extents) {
  std::vector<Dims> places;
  for (int64_t i = 0; i < element_count(extents); ++i)
    places.push_back(bounds(unflatten(i, extents)));
  return places;
}

std::vector<Dims> taps_of(const Winograd& p) {
  Dims extents;
  for (const Winograd::Axis& a : p.axes) extents.push_back(a.filter.taps);
  return places_in(extents);
}

/// `so_far` may be no value.
Value larger(Builder& b, Value so_far, Value next) {
  return so_far ? b.compute(Op::max, {so_far, next}) : next;
}

PackedConstant scales_by_depth(const Winograd& p) {
  const Shape domain = p.domain();
  const std::vector<int> order = p.depth_axes();
  Indices point(domain.size());
  for (int i = 0; i < std::ssize(order); ++i) point[order[i]] = axis(i, domain[order[i]]);
  Indices coordinates;
  for (size_t i = 0; i < p.contraction.k.size(); ++i)
    coordinates.push_back(p.channel_scales.shape[i] == 1 ? 0 : point[p.contraction.k[i]]);
  return {p.channel_scales, bounds(extents_of(domain, order)), {coordinates}};
}

/// One tap of the filters at a depth, as a sum over the stored points.
Value recover_tap(KernelWriter& w, const Winograd& p, const Dims& tap,
                  const StoredWeights& stored) {
  const auto along = [&](size_t i, const std::function<Value(int)>& at) {
    const auto own = static_cast<int>(tap[i]);
    return p.is_late && i + 1 == tap.size() ? at(own) : p.axes[i].filter.recover_tap(w, own, at);
  };
  const auto line = [&](int64_t y) {
    return along(tap.size() - 1, [&](int x) {
      return p.is_late ? stored(y, x) : stored((y * p.axes.back().filter.points) + x, 0);
    });
  };
  return tap.size() == 1 ? line(0) : along(0, line);
}

/// The input that a tap meets for the result `step` along the last axis from `point`. A phase
/// or a segment may lack the last taps. Those inputs are outside the window, and are given as zero.
Value read_input(KernelWriter& w, const Winograd& p, const Indices& point, Dims tap, int step) {
  const Contraction& c = p.contraction;
  Indices guards;
  for (size_t i = 0; i < tap.size(); ++i) {
    const Winograd::Axis& a = p.axes[i];
    add_guard(guards, c.domain[a.tap] - 1 - a.tap_of(point[a.tap], tap[i]));
  }
  tap.back() += step;
  const Value input =
      w.convert(w.read(c.rows.node, c.rows.access.at(p.input_point(point, tap))), DType::f32);
  const Value exists = w.b.holds(guards);
  return exists ? w.b.compute(Op::select, {exists, input, w.b.like(input, 0)}) : input;
}

}  // namespace

// Magnitudes are compared as integers, which is cheap and puts a NaN above every number.
PatchTest::PatchTest(KernelWriter& writer, const Winograd& winograd, Value memory)
    : w_(writer),
      b_(writer.b),
      p_(winograd),
      memory_(memory),
      scales_(writer.constant(scales_by_depth(winograd))) {}

void PatchTest::start() {
  const int size = p_.tile.lanes * 4;
  for (int64_t point = 0; point < p_.points(); ++point)
    b_.store(b_.advance(memory_, point * size), b_.literal({DType::i32, 0}, p_.tile.lanes), size);
}

Value PatchTest::scales(const Index& depth, int lanes) {
  return b_.load({DType::f32, lanes}, b_.advance(scales_, depth * 4));
}

void PatchTest::observe(int64_t point, Value inputs, Value scales) {
  const Value scaled = b_.compute(Op::multiply, {inputs, scales});
  const Value magnitudes = b_.bitcast(b_.compute(Op::abs, {scaled}), DType::i32);
  std::vector<int> picks;
  for (int lane = 0; lane < p_.tile.lanes; ++lane) picks.push_back(lane % b_.type(inputs).lanes);
  const int size = p_.tile.lanes * 4;
  b_.store(b_.advance(memory_, point * size),
           b_.compute(Op::max, {largest_at(point), b_.swizzle({magnitudes}, picks)}), size);
}

Value PatchTest::largest_at(int64_t point) {
  const int size = p_.tile.lanes * 4;
  return b_.load({DType::i32, p_.tile.lanes}, b_.advance(memory_, point * size), size);
}

// Line by line, so that overlapping windows share their lines' maxima.
Value PatchTest::largest_in(const Dims& first, const Dims& extents) {
  const bool is_square = extents.size() == 2;
  Value all;
  for (int64_t y = 0; y < (is_square ? extents[0] : 1); ++y) {
    const int64_t start =
        (is_square ? (first[0] + y) * p_.axes.back().filter.points : 0) + first.back();
    Value line;
    for (int64_t x = 0; x < extents.back(); ++x) line = larger(b_, line, peaks_[start + x]);
    all = larger(b_, all, line);
  }
  return across_lanes(w_, Op::max, all);
}

// An outlier that all windows share would pass, and spoil each result that gives it little weight.
Value PatchTest::largest_unshared() {
  const std::vector<Dims> places = places_in(p_.sides());
  Value all;
  for (size_t point = 0; point < places.size(); ++point) {
    bool is_shared = true;
    for (size_t i = 0; i < p_.axes.size(); ++i) {
      const MinimalFilter& filter = p_.axes[i].filter;
      is_shared &= places[point][i] >= filter.results() - 1 && places[point][i] < filter.taps;
    }
    if (!is_shared) all = larger(b_, all, peaks_[point]);
  }
  return across_lanes(w_, Op::max, all);
}

Value PatchTest::passes(const Indices& corner) {
  peaks_.clear();
  for (int64_t point = 0; point < p_.points(); ++point) peaks_.push_back(largest_at(point));
  Dims window;  // only the taps that every part has
  for (const Winograd::Axis& a : p_.axes) {
    const int64_t taps = p_.contraction.domain[a.tap].constant();
    window.push_back(a.segments > 1 ? taps - ((a.segments - 1) * a.filter.taps) : taps / a.stride);
  }
  const auto overlaps = [](const Winograd::Axis& a) { return a.filter.results() <= a.filter.taps; };

  const Value largest = largest_in(Dims(window.size()), p_.sides());
  Value weakest = std::ranges::all_of(p_.axes, overlaps) ? largest_unshared() : largest;
  for (const Dims& result : places_in(p_.results())) {
    const Value own = b_.compute(Op::min, {weakest, largest_in(result, window)});
    const Value counts = b_.holds(p_.within_result(p_.result_point(corner, to_shape(result))));
    weakest = counts ? b_.compute(Op::select, {counts, own, weakest}) : own;
  }
  const auto at_most = [&](Value limit) {
    return b_.compute(Op::less_equal, {b_.bitcast(largest, DType::f32), limit});
  };
  weakest = b_.bitcast(weakest, DType::f32);
  return b_.compute(Op::bit_and,
                    {at_most(b_.compute(Op::multiply, {weakest, b_.like(weakest, most_contrast)})),
                     at_most(b_.like(weakest, most_magnitude))});
}

Values recover_filters(KernelWriter& writer, const Winograd& winograd,
                       const StoredWeights& weights) {
  std::map<std::pair<int64_t, int>, Value> loaded;
  const auto load_once = [&](int64_t stored, int late_tap) {
    Value& known = loaded[{stored, late_tap}];
    if (!known) known = weights(stored, late_tap);
    return known;
  };
  Values taps;
  for (const Dims& tap : taps_of(winograd))
    taps.push_back(recover_tap(writer, winograd, tap, load_once));
  return taps;
}

Values sum_directly(KernelWriter& writer, const Winograd& winograd, const Indices& corner,
                    const std::function<Values(const Index& depth)>& filters_at) {
  Builder& b = writer.b;
  const std::vector<int> order = winograd.depth_axes();
  const Shape extents = extents_of(winograd.domain(), order);
  const std::vector<Dims> taps = taps_of(winograd);
  const Values zeros(winograd.results().back(), b.literal({DType::f32, 0}, winograd.tile.lanes));

  return loop_nest(b, extents, zeros, 1, [&](const Indices& reduced, Values sums) {
    Indices point = corner;
    for (size_t i = 0; i < order.size(); ++i) point[order[i]] = reduced[i];
    const Values weights = filters_at(flatten(reduced, bounds(extents)));
    // A filter's terms are summed first, which keeps the long sum as short as Winograd's.
    Values terms = zeros;
    for (size_t tap = 0; tap < taps.size(); ++tap) {
      for (int i = 0; i < std::ssize(terms); ++i) {
        const Value input = read_input(writer, winograd, point, taps[tap], i);
        terms[i] =
            multiply_add(writer, b.broadcast(input, winograd.tile.lanes), weights[tap], terms[i]);
      }
    }
    for (size_t i = 0; i < sums.size(); ++i) sums[i] = writer.apply(Op::add, {sums[i], terms[i]});
    return sums;
  });
}

}  // namespace ingot::cpu
