// Computes a group's members where they are needed.
#include "passes/schedule/writer/writer.h"

#include <algorithm>

#include "ir/error.h"
#include "passes/graph/fold.h"
#include "passes/memory/halos.h"
#include "passes/schedule/math/apply.h"

namespace ingot {
namespace {

/// Whether a gather takes one of 256 constant bytes for each byte, and the target does that at
/// once.
bool is_byte_table(const Problem& problem, const Node& gather) {
  constexpr int64_t size = 256;
  const auto* table = problem.graph[gather.operands[0]].as<node::Constant>();
  return problem.target.cpu.looks_up_bytes && table && table->value.shape == Dims{size} &&
         !table->value.as_splat() && is_integer(gather.dtype) && bits(gather.dtype) == 8 &&
         gather.operands.size() == 2 && problem.graph[gather.operands[1]].dtype == DType::u8 &&
         gather.as<node::Gather>()->access == Access{{loaded(0, size)}};
}

Value look_up(Builder& b, Value table, Value positions, DType dtype) {
  constexpr int each = 16;
  const int lanes = b.type(positions).lanes;
  Values parts;
  for (int first = 0; first < lanes; first += each) {
    std::vector<int> picks;
    for (int i = 0; i < each; ++i) picks.push_back(std::min(first + i, lanes - 1));
    parts.push_back(
        b.emit(instruction::LookUp{}, {table, b.swizzle({positions}, picks)}, {{dtype, each}})[0]);
  }
  return b.extract(b.join(parts), 0, lanes);
}

}  // namespace

KernelWriter::KernelWriter(const Problem& problem, std::vector<Buffer>& buffers)
    : problem(problem),
      b(!problem.target.is_gpu() && problem.target.cpu.pointer_bits == 64 ? DType::i64
                                                                          : DType::i32),
      buffers_(buffers) {
  b.on_symbol(std::bind_front(&KernelWriter::load_symbol, this));
}

size_t KernelWriter::RequestHash::operator()(const Request& request) const {
  size_t hash = request.node.number;
  for (const Index& coordinate : request.coordinates) hash = (hash * 31) + coordinate.hash();
  return hash;
}

Value KernelWriter::read(NodeId node, const Access& access, int lanes) {
  return b.broadcast(through(node, access, lanes, false, false), lanes);
}

Value KernelWriter::read_as_stored(NodeId node, const Access& access, int lanes) {
  return b.broadcast(through(node, access, lanes, false, true), lanes);
}

void KernelWriter::define(NodeId reduction, Value value) {
  define(reduction, [value](const Indices&, int) { return value; });
}

void KernelWriter::define(NodeId reduction, Sums sums) { reductions_[reduction] = std::move(sums); }

void KernelWriter::store(const Indices& point, int lanes, const Indices& guards) {
  Indices needed;
  for (const Index& guard : guards) add_guard(needed, guard);
  if (problem.group.update)
    return store_update(at_point(*problem.group.update, point), lanes, needed);
  const Indices place = at_point(problem.group.place, point);
  write(place, widened({problem.group.root, place, lanes, !needed.empty()}), lanes, needed);
}

void KernelWriter::store_update(const Indices& point, int lanes, const Indices& guards) {
  Access place = problem.root().as<node::Scatter>()->access.at(point);
  for (const Index& guard : guards) add_guard(place.guards, guard);
  Values starts;
  for (const NodeId id : std::span(problem.root().operands).subspan(2))
    starts.push_back(widened({id, point, lanes, !guards.empty()}));
  const Value update = widened({problem.root().operands[1], point, lanes, !guards.empty()});
  if (std::ranges::all_of(starts, [&](Value start) { return b.type(start).lanes == 1; })) {
    const Access all = with_loaded(place, starts, 0);
    return write(all.coordinates, update, lanes, all.guards);
  }
  for (int lane = 0; lane < lanes; ++lane) {
    const Access one =
        with_loaded({at_lane(place.coordinates, lane), at_lane(place.guards, lane)}, starts, lane);
    write(one.coordinates, b.extract(b.broadcast(update, lanes), lane), 1, one.guards);
  }
}

Value KernelWriter::apply(Op op, Values operands) {
  const DType dtype = b.type(operands.back()).element;
  return ingot::apply(b, problem.target, op, std::move(operands), dtype);
}

Value KernelWriter::convert(Value value, DType dtype) {
  return b.type(value).element == dtype ? value : apply_convert(b, problem.target, value, dtype);
}

Value KernelWriter::round_operand(Value value, DType dtype) {
  if (!problem.target.cpu.converts_bf16 || dtype != DType::bf16 || b.type(value).element == dtype)
    return convert(value, dtype);
  return b.convert(convert(value, DType::f32), dtype);
}

Index KernelWriter::clamped(Value integer, const Variable& range) {
  if (b.type(integer).element == DType::u64) {
    integer = b.compute(Op::min, {integer, b.literal({DType::u64, uint64_t{1} << 62})});
  }
  const auto fits = [](int64_t bound) { return bound == static_cast<int32_t>(bound); };
  const DType given = b.type(integer).element;
  const bool narrow =
      (bits(given) < 32 || given == DType::i32) && fits(range.low) && fits(range.high);
  const DType dtype = narrow ? DType::i32 : DType::i64;
  Value value = b.convert(integer, dtype);
  value = b.compute(Op::max, {value, b.literal(Scalar::of_integer(dtype, range.low))});
  value = b.compute(Op::min, {value, b.literal(Scalar::of_integer(dtype, range.high))});
  return b.bind(value, range.low, range.high);
}

Value KernelWriter::through(NodeId node, const Access& access, int lanes, bool speculative,
                            bool as_stored) {
  const Placement& placement = problem.placements[node.number];
  const Shape& shape = problem.graph[node].shape;
  const bool is_loaded = !problem.group.computes(node) && !as_splat(problem.graph, node);
  const DType own = problem.graph[node].dtype;
  const bool in_image = is_loaded && placement.layout.image;
  const DType stored = in_image ? DType::f32 : placement.layout.dtype;
  const DType dtype = is_loaded && as_stored ? stored : own;
  Indices guards = is_loaded ? placement.layout.needed_guards(access, shape) : access.guards;
  if (in_image && guards.size() < access.guards.size())
    buffers_[placement.buffer].keeps_size = true;
  std::erase_if(guards, [](const Index& guard) { return guard.low() >= 0; });
  const auto fill = [&] { return b.convert(b.literal(access.fill), dtype); };
  if (std::ranges::any_of(guards, [](const Index& guard) { return guard.high() < 0; }))
    return fill();

  const Request request{node, access.coordinates, lanes, speculative || !guards.empty()};
  const Value value = convert(element(request), dtype);
  if (guards.empty()) return value;
  // The load's own mask may have done it all.
  if (is_loaded && access.fill.bits == 0 && !problem.graph[node].is<node::Dequantize>()) {
    const Indices mask = protection(request);
    const auto is_masked = [&](const Index& guard) { return std::ranges::count(mask, guard) > 0; };
    if (std::ranges::all_of(guards, is_masked)) return value;
  }
  return b.compute(Op::select, {holds(guards, lanes), value, fill()});
}

Value KernelWriter::widened(const Request& request) {
  return convert(element(request), problem.graph[request.node].dtype);
}

Value KernelWriter::element(const Request& request) {
  if (const auto reduction = reductions_.find(request.node); reduction != reductions_.end()) {
    return reduction->second(request.coordinates, request.lanes);
  }
  if (problem.graph[request.node].is<node::Constant>() && problem.placements[request.node.number]) {
    Request same = request;
    same.coordinates = problem.placements[request.node.number].layout.distinct(request.coordinates);
    if (same != request) return element(same);
  }
  if (const auto known = known_.find(request);
      known != known_.end() && b.is_visible(known->second)) {
    return known->second;
  }
  Value value;
  if (problem.group.computes(request.node)) {
    value = compute(request);
  } else if (const std::optional<Scalar> splat = as_splat(problem.graph, request.node)) {
    value = b.literal(*splat);
  } else if (problem.graph[request.node].is<node::Dequantize>()) {
    value = decode(request);
  } else {
    const Placement& from = problem.placements[request.node.number];
    expect(static_cast<bool>(from), "what a group does not compute is stored");
    value = load(from, request.coordinates, request.lanes, protection(request));
  }
  return known_[request] = value;
}

Indices KernelWriter::protection(const Request& request) const {
  const Layout& layout = problem.placements[request.node.number].layout;
  if (!request.speculative || layout.image) return {};
  const Shape shape = with_margins(problem.graph[request.node].shape, layout);
  const Scalar fill = layout.halo.value_or(Scalar{});
  return layout.needed_guards(Access::padded(layout.distinct(request.coordinates), shape, fill),
                              shape);
}

Value KernelWriter::compute(const Request& request) {
  const Node& node = problem.graph[request.node];
  const auto& [id, coordinates, lanes, speculative] = request;
  if (const auto* iota = node.as<node::Iota>()) {
    return convert(b.value(iota->value.substitute(Variable::Kind::axis, coordinates), lanes),
                   node.dtype);
  }
  if (const auto* view = node.as<node::View>()) {
    return through(node.operands[0], view->access.at(coordinates), lanes, speculative, false);
  }
  if (const auto* gathering = node.as<node::Gather>()) return gather(request, gathering->access);
  if (const auto* concat = node.as<node::Concat>()) return concatenate(request, concat->axis);
  if (const auto* definition = node.as<node::Define>()) {
    const Value given = widened({node.operands[0], {}, lanes, speculative});
    return convert(b.value(clamped(given, definition->symbol)), node.dtype);
  }
  const auto* map = node.as<node::Map>();
  expect(map != nullptr, "a generator defines each reduction before it is read");
  Values operands;
  for (const NodeId operand : node.operands) {
    operands.push_back(widened({operand, coordinates, lanes, speculative}));
  }
  return ingot::apply(b, problem.target, map->op, std::move(operands), node.dtype);
}

Access KernelWriter::with_loaded(const Access& access, const Values& indices, int lane) {
  return access.substitute([&](const Variable& v) {
    if (v.kind != Variable::Kind::loaded) return std::optional<Index>();
    const Value index = indices[v.id];
    return std::optional(clamped(b.type(index).lanes > 1 ? b.extract(index, lane) : index, v));
  });
}

Value KernelWriter::gather(const Request& request, const Access& access) {
  const Node& node = problem.graph[request.node];
  Values indices;
  for (size_t i = 1; i < node.operands.size(); ++i) {
    indices.push_back(
        widened({node.operands[i], request.coordinates, request.lanes, request.speculative}));
  }
  const auto fetch = [&](const Indices& coordinates, int lane, int lanes) {
    const Access resolved = with_loaded(access.at(coordinates), indices, lane);
    return through(node.operands[0], resolved, lanes, request.speculative, false);
  };
  if (std::ranges::all_of(indices, [&](Value index) { return b.type(index).lanes == 1; })) {
    return fetch(request.coordinates, 0, request.lanes);
  }
  if (is_byte_table(problem, node))
    return look_up(b, pointer(problem.placements[node.operands[0].number].buffer), indices[0],
                   node.dtype);
  Values lanes;
  for (int lane = 0; lane < request.lanes; ++lane) {
    lanes.push_back(fetch(at_lane(request.coordinates, lane), lane, 1));
  }
  return b.join(lanes);
}

Value KernelWriter::concatenate(const Request& request, int axis) {
  const NodeIds& parts = problem.graph[request.node].operands;
  // The value, given that it lies in part `first` or a later one, which starts at `start`.
  const std::function<Value(size_t, const Index&, bool)> from =
      [&](size_t first, const Index& start, bool speculative) {
        const auto part = [&](bool may_miss) {
          Request inner{parts[first], request.coordinates, request.lanes, may_miss};
          inner.coordinates[axis] = inner.coordinates[axis] - start;
          return b.broadcast(widened(inner), request.lanes);
        };
        const Index end = start + problem.graph[parts[first]].shape[axis];
        const Index guard = end - 1 - request.coordinates[axis];
        if (first + 1 == parts.size() || guard.low() >= 0) return part(speculative);
        if (guard.high() < 0) return from(first + 1, end, speculative);
        const Value is_here = holds({guard}, request.lanes);
        if (b.type(is_here).lanes > 1) {
          return b.compute(Op::select, {is_here, part(true), from(first + 1, end, true)});
        }
        return b.branch(
            is_here, [&] { return Values{part(speculative)}; },
            [&] { return Values{from(first + 1, end, speculative)}; })[0];
      };
  return from(0, 0, request.speculative);
}

}  // namespace ingot
