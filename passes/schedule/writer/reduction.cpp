#include "passes/schedule/writer/reduction.h"

#include <algorithm>

#include "passes/graph/rewrite.h"
#include "passes/memory/halos.h"
#include "passes/schedule/math/lanes.h"

namespace ingot {
namespace {

/// Writes the loop of one level, each of whose trips runs the innermost body `inner` times.
using LevelWriter = std::function<Values(const Index& trips, int64_t inner, Values initial,
                                         const Builder::LoopBody& body)>;

Values write_nest(const Shape& extents, Values initial, int64_t unroll, const NestBody& body,
                  const LevelWriter& write_level) {
  Indices coordinates(extents.size());
  const std::function<Values(size_t, Values)> from = [&](size_t level, Values carried) {
    if (level == extents.size()) return body(coordinates, carried);
    const auto next = [&](const Index& coordinate, const Values& values) {
      coordinates[level] = coordinate;
      return from(level + 1, values);
    };
    const Shape rest(extents.begin() + static_cast<ptrdiff_t>(level), extents.end());
    if (!is_static(rest) || element_count(rest) > unroll) {
      const Shape inner(rest.begin() + 1, rest.end());
      return write_level(extents[level], element_count(inner), carried, next);
    }
    for (int64_t i = 0; i < extents[level].constant(); ++i) carried = next(i, carried);
    return carried;
  };
  return from(0, std::move(initial));
}

}  // namespace

CompensatedSums CompensatedSums::starting_at(Builder& b, const Values& initial) {
  CompensatedSums sums{{}, initial};
  for (const Value total : initial) sums.partials.push_back(b.like(total, 0));
  return sums;
}

Values CompensatedSums::all() const {
  Values both = partials;
  both.insert(both.end(), totals.begin(), totals.end());
  return both;
}

CompensatedSums CompensatedSums::of(const Values& all) {
  const auto middle = all.begin() + (std::ssize(all) / 2);
  return {{all.begin(), middle}, {middle, all.end()}};
}

// Knuth's TwoSum.
CompensatedSums CompensatedSums::carried(KernelWriter& writer) const {
  CompensatedSums next;
  for (size_t i = 0; i < totals.size(); ++i) {
    const math::Lanes total{&writer.b, &writer.problem.target, totals[i]};
    const math::Lanes partial = total.with(partials[i]);
    const math::Lanes sum = total + partial;
    const math::Lanes taken = sum - total;
    const math::Lanes lost = (total - (sum - taken)) + (partial - taken);
    next.totals.push_back(sum.value);
    // An infinite sum makes this NaN, and must stay infinite.
    next.partials.push_back(select(is_number(lost), lost, 0).value);
  }
  return next;
}

Summation Summation::of(DType dtype, int64_t length) {
  constexpr int64_t longest_plain = 512;
  constexpr int64_t block = 64;
  return Summation(is_float(dtype) && length > longest_plain ? block : 0);
}

Summation Summation::of_tile(DType dtype, int64_t length) {
  constexpr int64_t longest_plain = 4608;  // a 3 × 3 convolution of 512 channels
  constexpr int64_t block = 512;
  return Summation(is_float(dtype) && length > longest_plain ? block : 0);
}

int64_t Summation::period(int64_t each) const {
  return std::max<int64_t>(block_ / std::max<int64_t>(each, 1), 1);
}

Values Summation::loop(KernelWriter& writer, const Index& trips, int64_t each, Values initial,
                       const Builder::LoopBody& body) const {
  Builder& b = writer.b;
  const int64_t count = period(each);
  if (!is_blocked() || trips.high() <= count) return b.loop(0, trips, std::move(initial), body);
  const auto take_block = [&](const Index& block, const Values& carried) {
    CompensatedSums sums = CompensatedSums::of(carried);
    sums.partials = b.loop(block * count, min((block + 1) * count, trips), sums.partials, body);
    return sums.carried(writer).all();
  };
  const Values first = CompensatedSums::starting_at(b, initial).all();
  return CompensatedSums::of(b.loop(0, ceil_div(trips, count), first, take_block)).totals;
}

Values Summation::nest(KernelWriter& writer, const Shape& extents, int64_t each, Values initial,
                       int64_t unroll, const NestBody& body) const {
  return write_nest(
      extents, std::move(initial), unroll, body,
      [&](const Index& trips, int64_t inner, Values first, const Builder::LoopBody& trip) {
        return loop(writer, trips, inner * each, std::move(first), trip);
      });
}

Value Summation::ends_block(Builder& b, const Index& trip, int64_t each) const {
  return b.holds(Indices{-((trip + 1) % period(each))});
}

Values loop_nest(Builder& b, const Shape& extents, Values initial, int64_t unroll,
                 const NestBody& body) {
  return write_nest(extents, std::move(initial), unroll, body,
                    [&](const Index& trips, int64_t, Values first, const Builder::LoopBody& trip) {
                      return b.loop(0, trips, std::move(first), trip);
                    });
}

Reduction::Reduction(KernelWriter& writer, const Element& element)
    : w_(writer),
      element_(element),
      node_(writer.problem.graph[element.node]),
      extents_(reduced_extents(node_)) {
  if (const auto* reduce = node_.as<node::Reduce>()) {
    op_ = reduce->op;
    result_ = reduce->result;
  }
}

Summation Reduction::summation(int64_t length) const {
  return op_ == Op::add ? Summation::of(node_.dtype, length) : Summation();
}

Values Reduction::initial(int lanes) const {
  if (!wants_position()) return {w_.b.literal(identity(op_, node_.dtype), lanes)};
  const DType compared = w_.problem.graph[node_.operands[0]].dtype;
  return {w_.b.literal(identity(op_, compared), lanes), w_.b.literal({DType::i64, 0}, lanes)};
}

Value Reduction::read(int operand, const Access& access, const Indices& where, int lanes,
                      const Indices& guards) const {
  const NodeId source = node_.operands[operand];
  const Scalar nothing = identity(op_, w_.problem.graph[source].dtype);
  const Layout& layout = w_.problem.placements[source.number].layout;
  Access guarded = within_halo(node_, access, w_.problem.graph[source].shape, layout).at(where);
  if (guarded.guards.empty()) guarded.fill = nothing;
  for (const Index& guard : guards) add_guard(guarded.guards, guard);
  const Value value = w_.read(source, guarded, lanes);
  const Value counts = guarded.fill == nothing ? Value{} : w_.holds(guards, lanes);
  return counts ? w_.b.compute(Op::select, {counts, value, w_.b.literal(nothing)}) : value;
}

Values Reduction::step(const Values& accumulator, const Indices& point, const Indices& reduced,
                       int lanes, const Indices& guards) const {
  Indices where = Access{element_.coordinates}.at(point).coordinates;
  where.insert(where.end(), reduced.begin(), reduced.end());
  const std::vector<const Access*> accesses = accesses_of(node_);
  const Value value = read(0, *accesses[0], where, lanes, guards);
  const Value so_far = accumulator[0];
  if (node_.is<node::Contract>()) {
    const Value left = w_.convert(value, node_.dtype);
    const Value right = w_.convert(read(1, *accesses[1], where, lanes, guards), node_.dtype);
    return {multiply_add(w_, left, right, so_far)};
  }
  if (!wants_position()) return {w_.apply(op_, {so_far, value})};

  Builder& b = w_.b;
  const bool last = result_ == node::Reduce::Result::last_position;
  const Op beats = last ? Op::less_equal : Op::less;
  Value wins = w_.apply(beats, op_ == Op::max ? Values{so_far, value} : Values{value, so_far});
  if (is_float(b.type(value).element)) {
    Value new_nan = b.compute(Op::bit_not, {w_.apply(Op::equal, {value, value})});
    if (!last) new_nan = b.compute(Op::bit_and, {new_nan, w_.apply(Op::equal, {so_far, so_far})});
    wins = b.compute(Op::bit_or, {wins, new_nan});
  }
  if (const Value counts = w_.holds(guards, lanes)) wins = b.compute(Op::bit_and, {wins, counts});
  const Value position = b.convert(b.value(flatten(reduced, bounds(extents_)), lanes), DType::i64);
  return {b.compute(Op::select, {wins, value, so_far}),
          b.compute(Op::select, {wins, position, accumulator[1]})};
}

Values Reduction::run(const std::vector<Indices>& points, int lanes, const Indices& guards) const {
  const Values first = initial(lanes);
  const auto each = std::ssize(first);
  Values all;
  for (size_t i = 0; i < points.size(); ++i) all.insert(all.end(), first.begin(), first.end());
  constexpr int64_t unroll = 9;
  const auto step_all = [&](const Indices& reduced, const Values& carried) {
    Values next;
    for (int64_t i = 0; i < std::ssize(points); ++i) {
      const Values own(carried.begin() + i * each, carried.begin() + (i + 1) * each);
      for (const Value value : step(own, points[i], reduced, lanes, guards)) next.push_back(value);
    }
    return next;
  };
  all = summation(element_count(extents_)).nest(w_, extents_, 1, all, unroll, step_all);
  Values results;
  for (int64_t i = 1; i <= std::ssize(points); ++i) results.push_back(all[(i * each) - 1]);
  return results;
}

Value multiply_add(KernelWriter& writer, Value left, Value right, Value sum) {
  if (is_float(writer.b.type(sum).element)) return writer.apply(Op::fma, {left, right, sum});
  return writer.apply(Op::add, {writer.apply(Op::multiply, {left, right}), sum});
}

void write_row(KernelWriter& writer, Indices point, int lanes, const Indices& guards) {
  const Group& group = writer.problem.group;
  for (const Element& element : group.reductions) {
    writer.define(element.node, Reduction(writer, element).run({point}, lanes, guards)[0]);
  }
  const Shape columns = extents_of(group.domain, group.column_axes);
  loop_nest(writer.b, columns, {}, 1, [&](const Indices& column, const Values&) {
    for (size_t i = 0; i < column.size(); ++i) point[group.column_axes[i]] = column[i];
    writer.store(point, lanes, guards);
    return Values{};
  });
}

}  // namespace ingot
