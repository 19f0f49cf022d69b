#include "passes/schedule/gpu/staging.h"

#include <algorithm>

#include "ir/error.h"
#include "passes/schedule/gpu/operand.h"

namespace ingot::gpu {

Staging::Staging(KernelWriter& writer, const Grid& grid, const Product& product,
                 const Product::Side& side, const Tiling& tiling, Share share, Value memory)
    : w_(writer),
      grid_(grid),
      product_(product),
      side_(side),
      tiling_(tiling),
      share_(std::move(share)),
      memory_(memory),
      slots_(tiling.slots(product, side)),
      slot_bytes_(tiling.slot_bytes(product, side, share_.outer)) {
  const int line = side.k_major ? tiling.depth : share_.outer;
  lanes_ = std::min(side.lanes, line);
  const int64_t count = int64_t{share_.outer} * tiling.depth / lanes_;
  for (int64_t first = 0; first < count; first += grid.threads()) {
    const Index number = grid.thread() + first;
    const Index slow = number / (line / lanes_);
    const Index fast = number % (line / lanes_) * lanes_;
    Piece piece;
    add_guard(piece.guards, count - 1 - number);
    piece.outer = side.k_major ? slow : fast;
    piece.k = side.k_major ? fast : slow;
    pieces_.push_back(piece);
  }
  if (side.packed) weights_ = writer.constant(packed_weights());
}

SharedTile Staging::tile(const Index& step) const {
  return {memory_, step % slots_ * slot_bytes_, tiling_.pitch(product_, side_, share_.outer),
          bytes(product_.dtype), side_.k_major};
}

/// As [batch][n][k], whatever the tiling, so that kernels for any number of rows share the bytes.
PackedConstant Staging::packed_weights() const {
  const Dims shape{product_.batch.size(), side_.outer.size(), packed_depth()};
  Indices point(product_.rank);
  Indices guards;
  product_.batch.place(axis(0, shape[0]), point, guards);
  side_.outer.place(axis(1, shape[1]), point, guards);
  product_.k.place(axis(2, shape[2]), point, guards);
  return pack(w_.problem.graph, side_.operand, shape, point, guards, side_.stored);
}

int64_t Staging::packed_depth() const { return round_up(product_.k.size(), side_.lanes); }

Staging::Source Staging::packed_at(const Index& outer, const Index& k, Indices guards) const {
  const Index line = share_.tile * share_.outer + outer;
  const Index position = share_.first_step * tiling_.depth + k;
  add_guard(guards, side_.outer.size() - 1 - line);
  add_guard(guards, packed_depth() - 1 - position);
  const Index offset = (share_.batch * side_.outer.size() + line) * packed_depth() + position;
  return {w_.b.advance(weights_, offset * bytes(side_.stored)), w_.b.holds(guards)};
}

Staging::Source Staging::source(const Index& step, const Piece& piece) const {
  if (side_.packed) return packed_at(piece.outer, step * tiling_.depth + piece.k, piece.guards);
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
  Indices point(product_.rank);
  beyond = piece.guards;
  Indices checked;  // by the whole block
  product_.batch.place(share_.batch, point, checked);
  side_.outer.place(share_.tile * share_.outer + piece.outer + (side_.k_major ? 0 : lane), point,
                    beyond);
  product_.k.place(
      (share_.first_step + step) * tiling_.depth + piece.k + (side_.k_major ? lane : 0), point,
      beyond);
  return point;
}

void Staging::copy(const Index& step, int part, int parts) {
  Builder& b = w_.b;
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

void Staging::prefetch(int64_t first) {
  Builder& b = w_.b;
  const int64_t line = 128 / bytes(side_.stored);
  const int64_t across = ceil_div((tiling_.steps(product_) - first) * tiling_.depth, line);
  if (across <= 0) return;
  b.loop(0, ceil_div(across * share_.outer, grid_.threads()), [&](const Index& trip) {
    const Index number = trip * grid_.threads() + grid_.thread();
    const Source from = packed_at(number / across, number % across * line + first * tiling_.depth,
                                  {across * share_.outer - 1 - number});
    b.when(from.present, [&] { b.emit(instruction::Prefetch{2}, {from.pointer}); });
  });
}

}  // namespace ingot::gpu
