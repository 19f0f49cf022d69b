#include "passes/schedule/gpu/staging.h"

#include <algorithm>

#include "ir/error.h"
#include "passes/schedule/gpu/operand.h"

namespace ingot::gpu {

Staging::Staging(KernelWriter& writer, Grid& grid, const Product& product,
                 const Product::Side& side, const Ring& ring, Share share, Value memory)
    : w_(writer),
      grid_(grid),
      product_(product),
      side_(side),
      ring_(ring),
      share_(std::move(share)),
      memory_(memory) {
  const int line = side.k_major ? ring.depth : ring.outer;
  lanes_ = std::min(side.lanes, line);
  const int64_t count = int64_t{ring.outer} * ring.depth / lanes_;
  const int64_t across = line / lanes_;
  const int64_t each = ceil_div(count, grid.threads());
  // Neighbouring rows of a computed operand share most of their windows.
  const bool takes_neighbours =
      writer.problem.group.computes(side.operand.node) && grid.threads() % across == 0;
  for (int64_t i = 0; i < each; ++i) {
    const Index& thread = grid.thread();
    const Index number = takes_neighbours ? (thread / across * each + i) * across + thread % across
                                          : thread + i * grid.threads();
    const Index slow = number / across;
    const Index fast = number % across * lanes_;
    Piece piece;
    add_guard(piece.guards, count - 1 - number);
    piece.outer = side.k_major ? slow : fast;
    piece.k = side.k_major ? fast : slow;
    pieces_.push_back(piece);
  }
  if (side.packed) weights_ = writer.constant(packed_weights());
  if (is_chunked() && writer.problem.target.gpu.async_copy) {
    signals_ = grid.allocate(8 * ring.slots);
    writer.b.when(writer.b.holds(Indices{-grid.thread()}), [&] {
      for (int slot = 0; slot < ring.slots; ++slot)
        writer.b.emit(instruction::MakeSignal{}, {signal(slot)});
    });
  }
}

SharedTile Staging::tile(const Index& step) const {
  return {memory_, step % ring_.slots * ring_.slot_bytes(), ring_};
}

Value Staging::signal(const Index& step) const {
  return w_.b.advance(signals_, step % ring_.slots * 8);
}

/// As [batch][n][k], whatever the tiling, so that kernels for any number of rows share the bytes.
/// But a step that comes in bulk must lie in one piece, just as in its slot.
PackedConstant Staging::packed_weights() const {
  const int64_t batches = product_.batch.size();
  const Dims shape = is_chunked() ? Dims{batches, ceil_div(side_.outer.size(), ring_.outer),
                                         packed_depth() / lanes_, ring_.outer, lanes_}
                                  : Dims{batches, side_.outer.size(), packed_depth()};
  const Indices at = axes(to_shape(shape));
  Indices point(product_.domain.size());
  Indices guards;
  product_.batch.place(at[0], point, guards);
  side_.outer.place(is_chunked() ? at[1] * ring_.outer + at[3] : at[1], point, guards);
  product_.k.place(is_chunked() ? at[2] * lanes_ + at[4] : at[2], point, guards);
  return pack(w_.problem.graph, side_.operand, shape, point, guards, side_.stored);
}

int64_t Staging::packed_depth() const {
  return round_up(product_.k.size(), is_chunked() ? ring_.depth : side_.lanes);
}

Staging::Source Staging::packed_at(const Index& outer, const Index& k, Indices guards) const {
  const Index line = share_.tile * ring_.outer + outer;
  const Index position = share_.first_step * ring_.depth + k;
  add_guard(guards, packed_depth() - 1 - position);
  Index offset = (share_.batch * side_.outer.size() + line) * packed_depth() + position;
  if (is_chunked()) {
    const Index tile = share_.batch * ceil_div(side_.outer.size(), ring_.outer) + share_.tile;
    offset = (tile * packed_depth() + position) * ring_.outer + outer * lanes_;
  } else {
    add_guard(guards, side_.outer.size() - 1 - line);
  }
  return {w_.b.advance(weights_, offset * bytes(side_.stored)), w_.b.holds(guards)};
}

Staging::Source Staging::source(const Index& step, const Piece& piece) const {
  if (side_.packed) return packed_at(piece.outer, step * ring_.depth + piece.k, piece.guards);
  Indices beyond;
  const Indices point = point_of(step, piece, beyond);
  const std::optional<Location> from =
      w_.problem.locate(side_.operand.node, operand_at(side_.operand, point, beyond));
  if (!from) bug("a copied operand is not stored");
  return {w_.b.advance(w_.pointer(from->placement->buffer),
                       (from->offset - Builder::lane(lanes_)) * bytes(side_.stored)),
          w_.b.holds(for_whole_vector(from->guards, lanes_))};
}

Indices Staging::point_of(const Index& step, const Piece& piece, Indices& beyond) const {
  const Index lane = Builder::lane(lanes_);
  Indices point(product_.domain.size());
  beyond = piece.guards;
  Indices checked;  // by the whole block
  product_.batch.place(share_.batch, point, checked);
  side_.outer.place(share_.tile * ring_.outer + piece.outer + (side_.k_major ? 0 : lane), point,
                    beyond);
  product_.k.place((share_.first_step + step) * ring_.depth + piece.k + (side_.k_major ? lane : 0),
                   point, beyond);
  return point;
}

void Staging::copy(const Index& step, int part, int parts) {
  Builder& b = w_.b;
  if (signals_) {
    const Values operands{tile(step).at(b, 0, 0), packed_at(0, step * ring_.depth, {}).pointer,
                          signal(step)};
    b.when(b.holds(Indices{-grid_.thread() - part}),
           [&] { b.emit(instruction::BulkCopy{static_cast<int>(ring_.slot_bytes())}, operands); });
    return;
  }
  const int size = lanes_ * bytes(product_.dtype);
  const int64_t count = std::ssize(pieces_);
  for (int64_t i = ceil_div(count * part, parts); i < ceil_div(count * (part + 1), parts); ++i) {
    const Piece& piece = pieces_[i];
    const Source from = source(step, piece);
    b.when(b.holds(piece.guards), [&] {
      const Value destination = tile(step).at(b, piece.outer, piece.k);
      if (w_.problem.target.gpu.async_copy) {
        Values operands{destination, from.pointer};
        if (from.present) operands.push_back(from.present);
        b.emit(instruction::AsyncCopy{size}, operands);
      } else {
        b.store(destination, load(from), size);
      }
    });
  }
}

void Staging::await(const Index& step) {
  if (!signals_) return;
  w_.b.emit(instruction::AwaitSignal{}, {signal(step), w_.b.value(step / ring_.slots % 2)});
}

Value Staging::load(const Source& from) const {
  return w_.b.load({side_.stored, lanes_}, from.pointer, lanes_ * bytes(side_.stored),
                   from.present);
}

Value Staging::read(const Index& step, const Piece& piece) {
  if (side_.packed) return load(source(step, piece));
  Indices beyond;
  const Indices point = point_of(step, piece, beyond);
  return read_or_zero(w_, side_.operand, point, beyond, lanes_);
}

Values Staging::fetch(const Index& step) {
  Values values;
  for (const Piece& piece : pieces_) values.push_back(read(step, piece));
  return values;
}

void Staging::put(const Index& step, const Values& fetched) {
  Builder& b = w_.b;
  for (size_t i = 0; i < pieces_.size(); ++i) {
    const Piece& piece = pieces_[i];
    b.store(tile(step).at(b, piece.outer, piece.k), w_.convert(fetched[i], product_.dtype),
            lanes_ * bytes(product_.dtype), b.holds(piece.guards));
  }
}

void Staging::prefetch(int64_t first, int64_t end) {
  Builder& b = w_.b;
  const int64_t line = 128 / bytes(side_.stored);
  // A line of the cache runs along k, or over the chunks of neighbouring columns.
  const int64_t columns = is_chunked() ? line / lanes_ : 1;
  const int64_t across = ceil_div((end - first) * ring_.depth, line / columns);
  const int64_t lines = across * ring_.outer / columns;
  if (lines <= 0) return;
  b.loop(0, ceil_div(lines, grid_.threads()), [&](const Index& trip) {
    const Index number = trip * grid_.threads() + grid_.thread();
    const Index k = number % across * (line / columns) + first * ring_.depth;
    const Source from = packed_at(number / across * columns, k, {lines - 1 - number});
    b.when(from.present, [&] { b.emit(instruction::Prefetch{2}, {from.pointer}); });
  });
}

}  // namespace ingot::gpu
