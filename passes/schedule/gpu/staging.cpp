#include "passes/schedule/gpu/staging.h"

#include <algorithm>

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
    Piece piece{.number = grid.thread() + first};
    add_guard(piece.guards, count - 1 - piece.number);
    const Index slow = piece.number / (line / lanes_);
    const Index fast = piece.number % (line / lanes_) * lanes_;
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

PackedConstant Staging::packed_weights() const {
  const int outer = share_.outer;
  const int depth = tiling_.depth;
  const Dims shape{product_.batch.size(), ceil_div(side_.outer.size(), outer),
                   tiling_.steps(product_) * tiling_.splits, side_.k_major ? outer : depth,
                   side_.k_major ? depth : outer};
  const Indices at = axes(to_shape(shape));
  Indices point(product_.rank);
  Indices guards;
  product_.batch.place(at[0], point, guards);
  side_.outer.place(at[1] * outer + at[side_.k_major ? 3 : 4], point, guards);
  product_.k.place(at[2] * depth + at[side_.k_major ? 4 : 3], point, guards);
  return pack(w_.problem.graph, side_.operand, shape, point, guards, side_.stored);
}

Value Staging::packed_at(const Index& step, const Index& element) const {
  const Index tile = share_.batch * ceil_div(side_.outer.size(), share_.outer) + share_.tile;
  const Index slot = tile * (tiling_.steps(product_) * tiling_.splits) + share_.first_step + step;
  return w_.b.advance(weights_,
                      (slot * share_.outer * tiling_.depth + element) * bytes(side_.stored));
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

void Staging::copy(const Index& step) {
  Builder& b = w_.b;
  const int size = lanes_ * bytes(product_.dtype);
  for (const Piece& piece : pieces_) {
    Value source;
    Value present;
    if (side_.packed) {
      source = packed_at(step, piece.number * lanes_);
    } else {
      Indices beyond;
      const Indices point = point_of(step, piece, beyond);
      const Location from =
          w_.problem.locate(side_.operand.node, operand_at(side_.operand, point, beyond)).value();
      source = b.advance(w_.pointer(from.placement->buffer),
                         (from.offset - Builder::lane(lanes_)) * bytes(product_.dtype));
      present = b.holds(for_whole_vector(from.guards, lanes_));
    }
    b.when(b.holds(piece.guards), [&] {
      const Value destination = tile(step).at(b, piece.outer, piece.k);
      if (!w_.problem.target.gpu.async_copy) {
        b.store(destination, b.load({product_.dtype, lanes_}, source, size, present), size);
      } else if (present) {
        b.emit(instruction::AsyncCopy{size}, {destination, source, present});
      } else {
        b.emit(instruction::AsyncCopy{size}, {destination, source});
      }
    });
  }
}

Value Staging::read(const Index& step, const Piece& piece) {
  Builder& b = w_.b;
  if (side_.packed) {
    return b.load({side_.stored, lanes_}, packed_at(step, piece.number * lanes_),
                  lanes_ * bytes(side_.stored), b.holds(piece.guards));
  }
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
  const int64_t lines = (tiling_.steps(product_) - first) * share_.outer * tiling_.depth / line;
  b.loop(0, ceil_div(lines, grid_.threads()), [&](const Index& trip) {
    const Index number = min(trip * grid_.threads() + grid_.thread(), lines - 1);
    b.emit(instruction::Prefetch{2}, {packed_at(first, number * line)});
  });
}

}  // namespace ingot::gpu
