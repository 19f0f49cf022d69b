#include "passes/schedule/gpu/staging.h"

#include <algorithm>

#include "ir/error.h"
#include "passes/schedule/gpu/operand.h"
#include "passes/schedule/gpu/warp.h"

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
  const int64_t depth = slides() ? product.used_depth(step_depth()) : ring.depth;
  const auto line = static_cast<int>(side.k_major ? depth : ring.outer);
  lanes_ = std::min(side.lanes, line);
  const int64_t count = (ring.outer + ring.halo) * depth / lanes_;
  const int64_t across = line / lanes_;
  const int64_t each = ceil_div(count, grid.threads());
  for (int64_t i = 0; i < each; ++i) {
    const Index number = grid.thread() + i * grid.threads();
    const Index slow = number / across;
    const Index fast = number % across * lanes_;
    Piece piece;
    add_guard(piece.guards, count - 1 - number);
    piece.outer = side.k_major ? slow : fast;
    piece.k = side.k_major ? fast : slow;
    pieces_.push_back(piece);
  }
  if (side.packed) weights_.emplace(writer, product, ring.order == Ring::Order::swizzled);
  if (side.copied && !side.packed && side.operand.access.has_fill()) {
    // Each thread has its own, or all would queue for one line of the cache.
    const Dims shape{grid.threads() * lanes_};
    const Value fills = writer.constant({Tensor::splat(side.operand.access.fill, shape),
                                         shape,
                                         {axes(to_shape(shape))},
                                         side.stored});
    fill_ = writer.b.advance(fills, grid.thread() * lanes_ * bytes(side.stored));
  }
  if (comes_in_bulk() && writer.problem.target.gpu.async_copy) {
    mbarriers_ = grid.allocate(8 * ring.slots);
    writer.b.when(writer.b.holds(Indices{-grid.thread()}), [&] {
      const Value copies = writer.b.literal(Scalar::of(DType::i32, bulk_copies()));
      for (int slot = 0; slot < ring.slots; ++slot)
        writer.b.emit(instruction::MbarrierInit{}, {mbarrier(slot), copies});
    });
    if (bulk_copies() > 1) grid.barrier();
  }
}

bool Staging::overruns_k() const {
  return round_up(weights_->depth(), weights_->block_depth()) % ring_.depth != 0;
}

/// One for each block, unless they are all neighbours within one panel.
int64_t Staging::bulk_copies() const {
  const int64_t panels = ring_.outer / Panels::block_columns;
  const bool is_in_order = product_.k_at(weights_->block_depth()) == weights_->block_depth();
  return panels == 1 && !overruns_k() && is_in_order
             ? 1
             : panels * (ring_.depth / weights_->block_depth());
}

SharedTile Staging::tile(const Index& step) const {
  return {memory_, step % ring_.slots * ring_.slot_bytes(), ring_};
}

Value Staging::mbarrier(const Index& step) const {
  return w_.b.advance(mbarriers_, step % ring_.slots * 8);
}

Staging::Source Staging::packed_at(const Index& outer, const Index& k, Indices guards) const {
  const Index column = column_of(outer);
  const Index position = product_.k_at(share_.first_step * ring_.depth + k);
  add_guard(guards, weights_->depth() - 1 - position);
  add_guard(guards, side_.outer.size() - 1 - column);
  return {weights_->at(matrix_of(outer), share_.batch, column, position), w_.b.holds(guards)};
}

Staging::Source Staging::source(const Index& step, const Piece& piece) const {
  if (side_.packed) return packed_at(piece.outer, step * ring_.depth + piece.k, piece.guards);
  Indices beyond;
  const Indices point = point_of(step, piece, beyond);
  const std::optional<Location> from =
      w_.problem.locate(side_.operand.node, operand_at(side_.operand, point, beyond));
  if (!from) bug("a copied operand is not stored");
  const Value pointer = w_.b.advance(w_.pointer(from->placement->buffer),
                                     (from->offset - Builder::lane(lanes_)) * bytes(side_.stored));
  const Value present = w_.b.holds(for_whole_vector(from->guards, lanes_));
  if (fill_ && present) return {w_.b.compute(Op::select, {present, pointer, fill_})};
  return {pointer, present};
}

Indices Staging::point_of(const Index& step, const Piece& piece, Indices& beyond) const {
  const Index lane = Builder::lane(lanes_);
  Indices point(product_.domain.size());
  beyond = piece.guards;
  Indices checked;  // by the whole block
  product_.batch.place(share_.batch, point, checked);
  (slides() ? product_.pixels : side_.outer)
      .place(share_.tile * ring_.outer + held_by(piece.outer) + (side_.k_major ? 0 : lane), point,
             beyond);
  product_.k.place(product_.k_at((share_.first_step + step) * step_depth() + piece.k +
                                 (side_.k_major ? lane : 0)),
                   point, beyond);
  return point;
}

/// The warps take the blocks in turn.
void Staging::copy_in_bulk(const Index& step) {
  Builder& b = w_.b;
  const int64_t count = bulk_copies();
  const int64_t across = ring_.outer / Panels::block_columns;
  const auto size = static_cast<int>(ring_.slot_bytes() / count);
  const Index lane = grid_.thread() % warp_threads;
  for (int64_t first = 0; first < count; first += grid_.threads() / warp_threads) {
    // A number that is known spares the warp the arithmetic.
    const Index own = grid_.thread() / warp_threads + first;
    const Index number = first + 1 == count ? first : own;
    const Index outer = number % across * Panels::block_columns;
    const Index k = product_.k_at((share_.first_step + step) * ring_.depth +
                                  number / across * weights_->block_depth());
    const Value to = b.advance(tile(step).at(b, 0, 0), number * size);
    const Value from =
        overruns_k()
            ? weights_->block_or_zeros_at(matrix_of(outer), share_.batch, column_of(outer), k)
            : weights_->block_at(matrix_of(outer), share_.batch, column_of(outer), k);
    Indices guards;
    add_guard(guards, count - 1 - own);
    if (mbarriers_) add_guard(guards, -lane);
    b.when(b.holds(guards), [&] {
      if (mbarriers_) {
        b.emit(instruction::BulkCopy{size}, {to, from, mbarrier(step)});
        return;
      }
      b.loop(0, size / (warp_threads * chunk_bytes), [&](const Index& trip) {
        const Index byte = (trip * warp_threads + lane) * chunk_bytes;
        b.store(b.advance(to, byte), load({b.advance(from, byte), {}}), chunk_bytes);
      });
    });
  }
}

void Staging::copy(const Index& step, int part, int parts) {
  Builder& b = w_.b;
  if (comes_in_bulk()) {
    if (part == 0) copy_in_bulk(step);
    return;
  }
  const int64_t count = std::ssize(pieces_);
  for (int64_t i = ceil_div(count * part, parts); i < ceil_div(count * (part + 1), parts); ++i) {
    const Piece& piece = pieces_[i];
    const Source from = source(step, piece);
    b.when(b.holds(piece.guards), [&] {
      copy_to_shared(w_, tile(step).at(b, piece.outer, piece.k), from.pointer,
                     {side_.stored, lanes_}, from.present);
    });
  }
}

void Staging::await(const Index& step) {
  if (!mbarriers_) return;
  w_.b.emit(instruction::MbarrierWait{}, {mbarrier(step), w_.b.value(step / ring_.slots % 2)});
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

Values Staging::dequantize(const Index& step, const Piece& piece, const LoadPacked& load) {
  return dequantize_run(w_, *product_.format, (share_.first_step + step) * ring_.depth + piece.k,
                        column_of(piece.outer), load);
}

/// Quantized weights are held as they are stored. Only the loads of `dequantize` are used here, and
/// only its arithmetic in `put`.
Values Staging::fetch(const Index& step) {
  Builder& b = w_.b;
  Values values;
  for (const Piece& piece : pieces_) {
    if (!dequantizes()) {
      values.push_back(read(step, piece));
      continue;
    }
    Indices guards = piece.guards;
    add_guard(guards, side_.outer.size() - 1 - column_of(piece.outer));
    add_guard(guards, product_.k.size() - 1 - (share_.first_step + step) * ring_.depth - piece.k);
    dequantize(step, piece, [&](Type type, const Index& byte) {
      return values.emplace_back(
          b.load(type, b.advance(weights_->start(matrix_of(piece.outer)), byte),
                 std::min(chunk_bytes, bytes(type.element) * type.lanes), b.holds(guards)));
    });
  }
  return values;
}

void Staging::put(const Index& step, const Values& fetched) {
  Builder& b = w_.b;
  if (dequantizes()) {
    auto next = fetched.begin();
    for (const Piece& piece : pieces_) {
      Index k = piece.k;
      for (const Value vector :
           dequantize(step, piece, [&](Type, const Index&) { return *next++; })) {
        b.store(tile(step).at(b, piece.outer, k), vector, chunk_bytes, b.holds(piece.guards));
        k = k + chunk_bytes / 2;
      }
    }
    return;
  }
  for (size_t i = 0; i < pieces_.size(); ++i) {
    const Piece& piece = pieces_[i];
    b.store(tile(step).at(b, piece.outer, piece.k),
            w_.convert(fetched[i], product_.dtype_of(side_)), lanes_ * bytes(product_.dtype),
            b.holds(piece.guards));
  }
}

void Staging::prefetch_sections(int64_t first, int64_t end) {
  Builder& b = w_.b;
  const WeightFormat& format = *product_.format;
  for (const Section& section : sections_of(format)) {
    const int64_t across = ceil_div(section.bytes_for((end - first) * ring_.depth), 128);
    const int64_t lines = across * (ring_.outer / format.strip_width);
    b.loop(0, ceil_div(lines, grid_.threads()), [&](const Index& trip) {
      const Index number = trip * grid_.threads() + grid_.thread();
      const Index outer = number / across * format.strip_width;
      const Index byte = column_of(outer) / format.strip_width * format.strip_bytes() +
                         section.offset_of((share_.first_step + first) * ring_.depth) +
                         number % across * 128;
      b.when(b.holds(Indices{lines - 1 - number, format.byte_size() - 1 - byte}), [&] {
        b.emit(instruction::Prefetch{2}, {b.advance(weights_->start(matrix_of(outer)), byte)});
      });
    });
  }
}

void Staging::prefetch(int64_t first, int64_t end) {
  if (first >= end) return;
  if (dequantizes()) return prefetch_sections(first, end);
  Builder& b = w_.b;
  const int64_t line = 128 / bytes(side_.stored);
  const int64_t across = ceil_div((end - first) * ring_.depth, line);
  const int64_t lines = across * ring_.outer;
  b.loop(0, ceil_div(lines, grid_.threads()), [&](const Index& trip) {
    const Index number = trip * grid_.threads() + grid_.thread();
    // Neighbouring threads ask for neighbouring lines.
    const bool by_columns = weights_->is_in_panels();
    const Index k =
        (by_columns ? number / ring_.outer : number % across) * line + first * ring_.depth;
    const Source from =
        packed_at(by_columns ? number % ring_.outer : number / across, k, {lines - 1 - number});
    b.when(from.present, [&] { b.emit(instruction::Prefetch{2}, {from.pointer}); });
  });
}

}  // namespace ingot::gpu
