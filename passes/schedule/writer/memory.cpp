// A kernel's buffers, and its loads and stores.
#include <algorithm>
#include <bit>

#include "ir/error.h"
#include "passes/schedule/writer/writer.h"

namespace ingot {
namespace {

constexpr Variable lane_variable{Variable::Kind::lane};

bool uses_lane(const Indices& indices) {
  return std::ranges::any_of(indices, [](const Index& i) { return i.uses(Variable::Kind::lane); });
}

/// Guards without the lane where all lanes pass or fail together, as in 8 i + lane < 16.
Indices uniform(Indices guards, int lanes) {
  for (Index& guard : guards) {
    const Index coarse = guard / lanes;
    if (uses_lane({guard}) && !uses_lane({coarse})) guard = coarse;
  }
  return guards;
}

/// Whether the lane moves only along the innermost axis, or no stride is a run-time value.
bool has_lane_offsets(const Layout& layout, Indices coordinates) {
  if (layout.has_fixed_strides()) return true;
  coordinates[layout.order.back()] = 0;
  return !uses_lane(coordinates);
}

}  // namespace

Indices at_lane(const Indices& indices, int lane) {
  Indices result;
  for (const Index& index : indices) result.push_back(index.substitute(lane_variable, lane));
  return result;
}

Value KernelWriter::holds(const Indices& guards, int lanes) {
  return b.holds(uniform(guards, lanes), lanes);
}

Value KernelWriter::pointer(int buffer) {
  Value& known = pointers_[buffer];
  if (!known) {
    known = b.parameter(buffers_[buffer].image.has_value());
    arguments_.push_back(buffer);
  }
  return known;
}

Value KernelWriter::load_symbol(int symbol) {
  if (symbol < Variable::first_defined)
    return b.load({DType::i32}, b.advance(pointer(0), int64_t{4} * symbol));
  const auto buffer = std::ranges::find(buffers_, symbol, &Buffer::symbol);
  expect(buffer != buffers_.end(), "a defined symbol has a buffer");
  // Symbols are loaded ahead of all else, and the kernel that writes this one may still be running.
  if (problem.target.gpu.dependent_launch) b.emit(instruction::AwaitPredecessors{});
  return b.load({DType::i32}, pointer(static_cast<int>(buffer - buffers_.begin())));
}

bool KernelWriter::pad(const Placement& placement, int64_t further) {
  Region& region = buffers_[placement.buffer].region;
  if (region.space != Space::arena) return false;
  region.bytes = std::max(region.bytes, placement.layout.byte_size() + further +
                                            (int64_t{2} * problem.target.cpu.vector_bytes));
  return true;
}

Value KernelWriter::add_buffer(Buffer buffer) {
  buffers_.push_back(std::move(buffer));
  return pointer(static_cast<int>(buffers_.size()) - 1);
}

Value KernelWriter::constant(PackedConstant packed) {
  const Region region{Space::constants, 0, 0, packed.byte_size()};
  return add_buffer({region, std::move(packed)});
}

Value KernelWriter::workspace(int64_t bytes) { return add_buffer({{Space::arena, 0, 0, bytes}}); }
Value KernelWriter::counters(int64_t count) {
  return add_buffer({{Space::state, 0, -1, 4 * count}});
}

Value KernelWriter::is_active() {
  Value active = b.holds(problem.predicate.guards);
  for (const int buffer : problem.predicate.flags) {
    const Value flag = b.load({DType::boolean}, pointer(buffer));
    active = active ? b.compute(Op::bit_and, {active, flag}) : flag;
  }
  return active;
}

Index KernelWriter::offset(const Layout& layout, const Indices& coordinates) {
  if (layout.has_fixed_strides()) return layout.offset(coordinates);
  Index position;
  for (const int i : layout.order) {
    const Index& extent = layout.extents[i];
    if (extent == 1) continue;
    if (extent.is_constant()) {
      position = position * extent.constant();
    } else if (position.is_constant()) {
      position = extent * position.constant();
    } else {
      const auto wide = [&](const Index& index) { return b.convert(b.value(index), DType::i64); };
      position = b.bind(b.compute(Op::multiply, {wide(position), wide(extent)}),
                        std::min<int64_t>(0, position.low() * extent.high()),
                        std::max<int64_t>(0, position.high() * extent.high()));
    }
    position = position + coordinates[i] + layout.origin[i];
  }
  return position;
}

int KernelWriter::alignment(const Placement& placement, const Index& offset) const {
  const int size = bytes(placement.layout.dtype);
  const Space space = buffers_[placement.buffer].region.space;
  int64_t base = 64;
  if (space == Space::input || space == Space::output) base = problem.target.is_gpu() ? 16 : size;
  if (space == Space::status) base = size;
  return 1 << std::countr_zero(static_cast<uint64_t>(base | (offset.divisor() * size)));
}

Value KernelWriter::load(const Placement& from, const Indices& coordinates, int lanes,
                         const Indices& guards) {
  if (from.layout.image) return load_pixels(from, coordinates, lanes);
  const DType dtype = from.layout.dtype;
  const auto load_run = [&](const Index& start, int count) {
    return b.load({dtype, count}, b.advance(pointer(from.buffer), start * bytes(dtype)),
                  alignment(from, start), holds(guards, lanes));
  };
  if (has_lane_offsets(from.layout, coordinates)) {
    const Index position = offset(from.layout, coordinates);
    const Index first = position.substitute(lane_variable, 0);
    const Index distance = position - first;
    if (lanes > 1 && distance == Builder::lane(lanes)) return load_run(first, lanes);
    const bool one_mask = !uses_lane(uniform(guards, lanes));
    if (one_mask && distance == 0) return load_run(first, 1);
    // Lanes that lie close together, as with a stride of 2 or a reversal, come from one load.
    if (one_mask && distance.variables().size() == 1) {
      Dims distances;
      for (int lane = 0; lane < lanes; ++lane) {
        distances.push_back(distance.evaluate([&](const Variable&) { return lane; }));
      }
      const auto [nearest, farthest] = std::ranges::minmax(distances);
      if (farthest - nearest < int64_t{2} * lanes) {
        std::vector<int> picks;
        for (const int64_t d : distances) picks.push_back(static_cast<int>(d - nearest));
        return b.swizzle({load_run(first + nearest, static_cast<int>(farthest - nearest) + 1)},
                         picks);
      }
    }
  }
  Values parts;
  for (int lane = 0; lane < lanes; ++lane) {
    parts.push_back(load(from, at_lane(coordinates, lane), 1, at_lane(guards, lane)));
  }
  return b.join(parts);
}

void KernelWriter::write(const Indices& coordinates, Value value, int lanes,
                         const Indices& guards) {
  const Placement& to = problem.destination;
  if (to.layout.image) return write_pixel(coordinates, b.broadcast(value, lanes), guards);
  const bool is_narrowed = to.layout.dtype != problem.root().dtype;
  value = is_narrowed ? round_operand(value, to.layout.dtype) : convert(value, to.layout.dtype);
  value = b.broadcast(value, lanes);
  if (has_lane_offsets(to.layout, coordinates)) {
    const Index position = offset(to.layout, coordinates);
    const Index first = position.substitute(lane_variable, 0);
    if (position - first == Builder::lane(lanes)) {
      b.store(b.advance(pointer(to.buffer), first * bytes(to.layout.dtype)), value,
              alignment(to, first), holds(guards, lanes));
      return;
    }
  }
  expect(lanes > 1, "a single element has an address");
  for (int lane = 0; lane < lanes; ++lane) {
    write(at_lane(coordinates, lane), b.extract(value, lane), 1, at_lane(guards, lane));
  }
}

Value KernelWriter::read_back(const Indices& coordinates) {
  return convert(load(problem.destination, coordinates, 1, {}), problem.root().dtype);
}

}  // namespace ingot
