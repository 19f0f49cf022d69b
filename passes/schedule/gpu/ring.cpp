#include "passes/schedule/gpu/ring.h"

namespace ingot::gpu {
namespace {

Index offset_of(Builder& b, const Ring& ring, const Index& outer, const Index& k) {
  const Index& line = ring.k_major ? outer : k;
  const Index byte = (ring.k_major ? k : outer) * ring.element_bytes;
  if (ring.order == Ring::Order::padded) return line * ring.pitch() + byte;

  return (byte / swizzled_bytes * ring.lines() + line) * swizzled_bytes +
         swizzled_byte(b, line, byte % swizzled_bytes);
}

}  // namespace

Index swizzled_byte(Builder& b, const Index& line, const Index& byte) {
  constexpr int64_t chunks = swizzled_bytes / chunk_bytes;
  if (line % chunks == 0) return byte;
  const Value chunk = b.compute(Op::bit_xor, {b.value(byte / chunk_bytes), b.value(line % chunks)});
  return b.bind(chunk, 0, chunks - 1) * chunk_bytes + byte % chunk_bytes;
}

Index interleaved(const Index& column) {
  return column / 32 * 32 + column / 2 % 4 * 8 + column / 8 % 4 * 2 + column % 2;
}

Value SharedTile::at(Builder& b, const Index& outer, const Index& k) const {
  return b.advance(memory, start + offset_of(b, ring, outer, k));
}

SharedTile SharedTile::transposed() const {
  return {memory,
          start,
          {ring.depth, ring.outer, ring.slots, ring.element_bytes, !ring.k_major, ring.order}};
}

}  // namespace ingot::gpu
