#include "passes/schedule/reduction.h"

#include "passes/graph/rewrite.h"

namespace ingot {

const Shape& reduced_extents(const Node& node) {
  const auto* reduce = node.as<node::Reduce>();
  return reduce ? reduce->extents : node.as<node::Contract>()->extents;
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

Values Reduction::initial(int lanes) const {
  if (!wants_position()) return {w_.b.literal(identity(op_, node_.dtype), lanes)};
  const DType compared = w_.problem.graph[node_.operands[0]].dtype;
  return {w_.b.literal(identity(op_, compared), lanes), w_.b.literal({DType::i64, 0}, lanes)};
}

Value Reduction::read(int operand, const Access& access, const Indices& where, int lanes,
                      const Indices& guards) const {
  const NodeId source = node_.operands[operand];
  const Scalar nothing = identity(op_, w_.problem.graph[source].dtype);
  Access guarded = access.at(where);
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
  all = loop_nest(w_.b, extents_, all, unroll, [&](const Indices& reduced, const Values& carried) {
    Values next;
    for (int64_t i = 0; i < std::ssize(points); ++i) {
      const Values own(carried.begin() + i * each, carried.begin() + (i + 1) * each);
      for (const Value value : step(own, points[i], reduced, lanes, guards)) next.push_back(value);
    }
    return next;
  });
  Values results;
  for (int64_t i = 1; i <= std::ssize(points); ++i) results.push_back(all[(i * each) - 1]);
  return results;
}

Value multiply_add(KernelWriter& writer, Value left, Value right, Value sum) {
  if (is_float(writer.b.type(sum).element)) return writer.apply(Op::fma, {left, right, sum});
  return writer.apply(Op::add, {writer.apply(Op::multiply, {left, right}), sum});
}

Values loop_nest(Builder& b, const Shape& extents, Values initial, int64_t unroll,
                 const NestBody& body) {
  Indices coordinates(extents.size());
  const std::function<Values(size_t, Values)> from = [&](size_t level, Values carried) {
    if (level == extents.size()) return body(coordinates, carried);
    const auto next = [&](const Index& coordinate, const Values& values) {
      coordinates[level] = coordinate;
      return from(level + 1, values);
    };
    const Shape inner(extents.begin() + static_cast<ptrdiff_t>(level), extents.end());
    if (!is_static(inner) || element_count(inner) > unroll)
      return b.loop(0, extents[level], carried, next);
    for (int64_t i = 0; i < extents[level].constant(); ++i) carried = next(i, carried);
    return carried;
  };
  return from(0, std::move(initial));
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
