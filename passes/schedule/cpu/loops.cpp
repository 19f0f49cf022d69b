#include "passes/schedule/cpu/loops.h"

#include <algorithm>

#include "passes/memory/halos.h"
#include "passes/schedule/cpu/attention.h"
#include "passes/schedule/cpu/generators.h"
#include "passes/schedule/writer/reduction.h"

namespace ingot::cpu {
namespace {

using Kind = instruction::Builtin::Kind;

/// Less work than this is over before a second worker would have begun on it.
constexpr int64_t least_shared_work = 12000;
constexpr int64_t most_tiles = 1024;

}  // namespace

int lanes_of(const Target& target, DType dtype) {
  return std::max(1, target.cpu.vector_bytes / bytes(dtype));
}

int natural_lanes(const Problem& problem) {
  int widest = 1;
  for (const NodeId id : problem.group.members)
    widest = std::max(widest, bytes(problem.graph[id].dtype));
  widest = std::max(widest, bytes(problem.root().dtype));
  // Indices are often the only 64-bit values, and should not halve everything else.
  return std::clamp(problem.target.cpu.vector_bytes / std::min(widest, 4), 1, 32);
}

double operation_cycles(const Problem& problem) {
  double cycles = 0;
  for (const NodeId id : problem.group.members) {
    if (const auto* map = problem.graph[id].as<node::Map>())
      cycles += info(map->op).cost * cycles_per_operation;
  }
  return cycles;
}

Index Sweep::length(const Shape& extents) const { return count_of(extents_of(extents, inner)); }

int64_t Sweep::vectors(const Shape& extents, int lanes) const {
  return element_count(extents_of(extents, outer)) * ceil_div(length(extents).high(), lanes);
}

double access_cycles(const Shape& extents, const Sweep& sweep, const Indices& offsets, int lanes,
                     int first_axis, bool last_is_store) {
  const int64_t length = sweep.length(extents).high();
  lanes = static_cast<int>(std::clamp<int64_t>(length, 1, lanes));
  const Index vector(Variable{Variable::Kind::value, 0, 0, (length / lanes) - 1});
  Indices point = axes(extents, first_axis);
  set_position(point, extents, sweep.inner, vector * lanes + Builder::lane(lanes));
  double cycles = 0;
  for (const Index& offset : offsets) {
    const Index moved = offset.substitute([&](const Variable& v) -> std::optional<Index> {
      const int i = v.id - first_axis;
      if (v.kind != Variable::Kind::axis || i < 0 || i >= std::ssize(point)) return {};
      return point[i];
    });
    const Index first = at_lane({moved}, 0)[0];
    const Index distance = moved - first;
    const bool is_store = last_is_store && &offset == &offsets.back();
    const bool is_close =
        distance.variables().size() == 1 && distance.high() - distance.low() < int64_t{2} * lanes;
    double each = is_close && !is_store ? 2 : 1.5 * lanes;
    if (distance == 0 || distance == Builder::lane(lanes)) each = cycles_per_operation;
    // Axes that do not quite merge leave a division for every vector.
    const auto divides = [](const Term& term) {
      return term.atom->kind != Atom::Kind::variable && term.atom->left.uses(Variable::Kind::value);
    };
    cycles += each + (1.5 * static_cast<double>(std::ranges::count_if(first.terms(), divides)));
  }
  return cycles;
}

Sweep best_sweep(const Shape& extents, std::vector<int> axes, const Indices& offsets, int lanes,
                 int first_axis) {
  std::erase_if(axes, [&](int i) { return extents[i] == 1; });
  std::ranges::sort(axes, {}, [&](int i) {
    return std::pair(offsets.empty() ? 0 : -std::abs(step_along(offsets.back(), first_axis + i)),
                     i);
  });
  Sweep best{axes, {}, cycles_per_operation * static_cast<double>(offsets.size())};
  const auto total = [&](const Sweep& sweep) {
    constexpr double loop_cycles = 6;
    return ((sweep.cycles + 1) * static_cast<double>(sweep.vectors(extents, lanes))) +
           (loop_cycles * static_cast<double>(element_count(extents_of(extents, sweep.outer))));
  };
  // Any run of neighbours in that order may fill the vectors.
  for (auto end = axes.end(); end != axes.begin(); --end) {
    for (auto begin = end - 1;; --begin) {
      Sweep sweep{{axes.begin(), begin}, {begin, end}};
      sweep.outer.insert(sweep.outer.end(), end, axes.end());
      sweep.cycles = access_cycles(extents, sweep, offsets, lanes, first_axis, first_axis == 0);
      if (best.inner.empty() || total(sweep) < total(best)) best = sweep;
      if (begin == axes.begin() || !extents[*begin].is_constant()) break;
    }
  }
  return best;
}

Values for_whole_vectors(Builder& b, const Index& first, const Index& end, int lanes,
                         Values initial, const VectorBody& body) {
  return b.loop(first, end, std::move(initial), [&](const Index& i, const Values& carried) {
    return body(i * lanes + Builder::lane(lanes), lanes, {}, carried);
  });
}

Values for_last_vector(Builder& b, const Index& length, int lanes, Values initial,
                       const VectorBody& body) {
  const Index left = length % lanes;
  const Index start = length / lanes * lanes;
  if (left == 0) return initial;
  if (left.is_constant() && initial.empty()) {
    const int count = static_cast<int>(left.constant());
    return body(start + Builder::lane(count), count, {}, {});
  }
  const Index position = start + Builder::lane(lanes);
  return b.branch(
      b.holds(Indices{left - 1}),
      [&] { return body(position, lanes, {length - 1 - position}, initial); },
      [&] { return initial; });
}

Value across_lanes(KernelWriter& writer, Op op, Value vector, int lanes) {
  Builder& b = writer.b;
  for (int half = b.type(vector).lanes / 2; half >= lanes; half /= 2)
    vector = writer.apply(op, {b.extract(vector, 0, half), b.extract(vector, half, half)});
  return vector;
}

Contraction contraction_of(const Problem& problem) {
  const Node& node = *problem.contraction();
  Contraction c(problem.graph, node);
  for (Contraction::Operand* operand : {&c.rows, &c.columns}) {
    operand->access = within_halo(node, operand->access, problem.graph[operand->node].shape,
                                  problem.placements[operand->node.number].layout);
  }
  return c;
}

Value read_or_zero(KernelWriter& writer, NodeId node, Access access, const Indices& guards,
                   int lanes, DType dtype) {
  Builder& b = writer.b;
  if (access.guards.empty()) access.fill = {writer.problem.graph[node].dtype, 0};
  for (const Index& guard : guards) add_guard(access.guards, guard);
  const Value value = writer.round_operand(writer.read_as_stored(node, access, lanes), dtype);
  const Value is_inside = access.fill.bits == 0 ? Value{} : writer.holds(guards, lanes);
  return is_inside ? b.compute(Op::select, {is_inside, value, b.like(value, 0)}) : value;
}

Index count_of(const Shape& extents) {
  Index count = 1;
  for (const Index& extent : extents) count = count * max(extent, 0);
  return count;
}

int64_t usual(const Index& count) {
  constexpr int64_t share = 8;
  return std::max(count.low(), ceil_div(count.high(), share));
}

Index settled(Builder& b, const Index& index) {
  return b.bind(b.value(index), index.low(), index.high());
}

Index bounded(Builder& b, const Index& index, int64_t low, int64_t high) {
  if (index.low() >= low && index.high() <= high) return index;
  return b.bind(b.value(index), std::clamp(index.low(), low, high),
                std::clamp(index.high(), low, high));
}

bool has_fixed_lines(const Shape& extents) {
  return extents.empty() || is_static({extents.begin() + 1, extents.end()});
}

Indices point_at(Builder& b, const Index& position, const Shape& extents) {
  if (has_fixed_lines(extents)) return unflatten(position, bounds(extents));
  Indices point(extents.size());
  const auto is_long = [](const Index& extent) { return extent.high() > 1; };
  const auto outermost = std::ranges::find_if(extents, is_long) - extents.begin();
  Index rest = bounded(b, position, 0, element_count(extents) - 1);
  for (auto i = std::ssize(extents); i-- > outermost;) {
    if (!is_long(extents[i])) continue;
    const Index extent = settled(b, extents[i]);
    const Index line = i == outermost ? 0 : settled(b, rest / extent);
    point[i] = bounded(b, rest - line * extent, 0, extent.high() - 1);
    rest = line;
  }
  return point;
}

void set_position(Builder& b, Indices& point, const Shape& domain, const std::vector<int>& axes,
                  const Index& position) {
  const Indices coordinates = point_at(b, position, extents_of(domain, axes));
  for (size_t i = 0; i < axes.size(); ++i) point[axes[i]] = coordinates[i];
}

void advance_position(Builder& b, Indices& point, const Shape& domain,
                      const std::vector<int>& axes) {
  Index carry = 1;
  for (auto i = axes.rbegin(); i != axes.rend(); ++i) {
    const Index& extent = domain[*i];
    Value next = b.convert(b.value(point[*i] + carry), DType::i64);
    if (*i != axes[0]) {
      const Value wraps = b.compute(Op::equal, {next, b.convert(b.value(extent), DType::i64)});
      next = b.compute(Op::select, {wraps, b.like(next, 0), next});
      carry = b.bind(b.convert(wraps, DType::i64), 0, 1);
    }
    point[*i] = b.bind(next, 0, extent.high() - 1);
  }
}

// Each round swaps one bit of the row number with the same bit of the lane number.
Values transpose(Builder& b, Values square) {
  const int size = static_cast<int>(square.size());
  for (int bit = 1; bit < size; bit *= 2) {
    std::vector<int> upper;
    std::vector<int> lower;
    for (int lane = 0; lane < size; ++lane) {
      upper.push_back((lane & bit) == 0 ? lane : size + lane - bit);
      lower.push_back(upper.back() + bit);
    }
    for (int row = 0; row < size; ++row) {
      if ((row & bit) != 0) continue;
      const Values both{square[row], square[row + bit]};
      square[row] = b.swizzle(both, upper);
      square[row + bit] = b.swizzle(both, lower);
    }
  }
  return square;
}

void for_each_vector(Builder& b, const Shape& extents, Indices point, const Sweep& sweep, int lanes,
                     const std::function<void(const Indices&, int, const Indices&)>& body) {
  const Index length = sweep.length(extents);
  const auto visit = [&](const Index& position, int count, const Indices& guards, const Values&) {
    set_position(point, extents, sweep.inner, position);
    body(point, count, guards);
    return Values{};
  };
  loop_nest(b, extents_of(extents, sweep.outer), {}, 1, [&](const Indices& outer, const Values&) {
    for (size_t i = 0; i < outer.size(); ++i) point[sweep.outer[i]] = outer[i];
    for_whole_vectors(b, 0, length / lanes, lanes, {}, visit);
    return for_last_vector(b, length, lanes, {}, visit);
  });
}

double cost_of_rest(const Index& extent, int neighbours) {
  if (extent % neighbours == 0) return 1;
  return extent.is_constant() ? 1.05
                              : 1 + ((neighbours - 1.0) / static_cast<double>(extent.high()));
}

void load_invariants(KernelWriter& writer, const Indices& point, int lanes,
                     const std::vector<int>& axes) {
  const Problem& problem = writer.problem;
  for (const Element& read : problem.group.reads) {
    if (read.within || !problem.graph[read.node].is<node::Constant>()) continue;
    const Access access{problem.placements[read.node.number].layout.distinct(read.coordinates)};
    const auto varies = [&](int i) { return access.uses({Variable::Kind::axis, i}); };
    const auto is_gathered = [](const Index& i) { return i.uses(Variable::Kind::loaded); };
    if (std::ranges::none_of(axes, varies) && std::ranges::none_of(access.coordinates, is_gathered))
      writer.read(read.node, access.at(point), lanes);
  }
}

void for_this_range(KernelWriter& writer, const Index& count, int64_t work,
                    const std::function<void(const Index&, const Index&)>& body) {
  Builder& b = writer.b;
  work = std::max<int64_t>(work, 1);
  const int64_t most = count.high();
  const bool is_shared =
      !writer.problem.target.cpu.microcontroller && most > least_shared_work / work;
  const int64_t fewest = ceil_div(task_cycles, work);
  const int64_t per_tile = std::max(fewest, ceil_div(most, is_shared ? most_tiles : 1));
  const bool is_spread = !count.is_constant() || b.kernel().tiles > 1;
  if (b.kernel().tiles == 1) b.kernel().tiles = std::max<int64_t>(ceil_div(most, per_tile), 1);
  const int64_t tiles = b.kernel().tiles;
  const Index present = settled(b, count);
  const auto start_of = [&](const Index& tile) {
    if (!is_spread) return tile * per_tile;
    return settled(b, ceil_div(tile * ceil_div(present, fewest), tiles) * fewest);
  };
  const Index begin = start_of(b.bind(b.builtin(Kind::tile_begin), 0, tiles - 1));
  const Index end = min(start_of(b.bind(b.builtin(Kind::tile_end), 1, tiles)), present);
  b.when(writer.is_active(), [&] { body(is_spread ? min(begin, present) : begin, end); });
}

void set_tiles(KernelWriter& writer, double cycles) {
  writer.b.kernel().tiles =
      static_cast<int64_t>(std::clamp<double>(cycles / task_cycles, 2, most_tiles));
}

Value starts_afresh(KernelWriter& writer) {
  Builder& b = writer.b;
  const Value header = b.builtin(Kind::scratch);
  const auto is_zero = [&](Value x) { return b.compute(Op::equal, {x, b.like(x, 0)}); };
  const Value begin = b.builtin(Kind::tile_begin);
  const Value is_first =
      b.compute(Op::bit_or, {is_zero(begin), is_zero(b.load({DType::i32}, header))});
  b.store(header, b.like(begin, 1));
  return is_first;
}

void unless_held(Builder& b, Value label, const Index& block,
                 const std::function<void()>& prepare) {
  const Value number = b.convert(b.value(block), DType::i32);
  const Value is_held = b.compute(Op::equal, {b.load({DType::i32}, label), number});
  b.when(b.compute(Op::bit_not, {is_held}), [&] {
    prepare();
    b.store(label, number);
  });
}

void hold_nothing(Builder& b, Value label) {
  b.store(label, b.literal(Scalar::of_integer(DType::i32, -1)));
}

void for_each_point(KernelWriter& writer, const Shape& extents, int64_t work,
                    const PointBody& body) {
  Builder& b = writer.b;
  // A line begins at the last run-time extent, so that only lines are found by dividing by those.
  auto start = extents.begin();
  for (auto extent = start; extent != extents.end(); ++extent) {
    if (!extent->is_constant()) start = extent;
  }
  const Shape outer(extents.begin(), start);
  const Shape inner(start, extents.end());
  const Index lines = settled(b, count_of(outer));
  const Index length = settled(b, count_of(inner));
  const auto visit = [&](const Indices& line, const Index& begin, const Index& end) {
    b.loop(begin, end, [&](const Index& position) {
      Indices point = line;
      std::ranges::move(unflatten(position, bounds(inner)), std::back_inserter(point));
      body(point);
    });
  };
  for_this_range(writer, lines * length, work, [&](const Index& begin, const Index& end) {
    if (lines == 1) return visit(Indices(outer.size()), begin, end);
    if (element_count(extents) == 0) return;
    b.loop(begin / length, min((end + length - 1) / length, lines), [&](const Index& line) {
      const Index before = settled(b, line * length);
      visit(point_at(b, line, outer), max(begin - before, 0), min(end - before, length));
    });
  });
}

Candidates candidates(const Problem& problem) {
  if (problem.attention()) return attention_candidates(problem);
  Candidates all;
  add_dot_depthwise(problem, all);
  if (!all.empty() || add_product(problem, all)) return all;
  add_across(problem, all);
  add_transpose(problem, all);
  add_along(problem, all);
  return all;
}

}  // namespace ingot::cpu
