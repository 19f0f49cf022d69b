#include "passes/schedule/gpu/ring.h"

namespace ingot::gpu {
namespace {

constexpr int64_t swizzled_bytes = 128;
constexpr int64_t swizzled_chunks = swizzled_bytes / chunk_bytes;

Index swizzle(Builder& b, const Index& chunk, const Index& line) {
  if (line == 0) return chunk;
  return b.bind(b.compute(Op::bit_xor, {b.value(chunk), b.value(line)}), 0, swizzled_chunks - 1);
}

Index offset_of(Builder& b, const Ring& ring, const Index& outer, const Index& k) {
  if (!ring.k_major) return k * ring.pitch() + outer * ring.element_bytes;
  const Index byte = k * ring.element_bytes;
  if (ring.order == Ring::Order::padded) return outer * ring.pitch() + byte;
  const Index chunk = byte / chunk_bytes;
  if (ring.order == Ring::Order::chunked)
    return (chunk * ring.outer + outer) * chunk_bytes + byte % chunk_bytes;
  return (byte / swizzled_bytes * ring.outer + outer) * swizzled_bytes +
         swizzle(b, chunk % swizzled_chunks, outer % swizzled_chunks) * chunk_bytes +
         byte % chunk_bytes;
}

}  // namespace

Value SharedTile::at(Builder& b, const Index& outer, const Index& k) const {
  return b.advance(memory, start + offset_of(b, ring, outer, k));
}

SharedTile SharedTile::transposed() const {
  return {memory, start, {ring.depth, ring.outer, ring.slots, ring.element_bytes, !ring.k_major}};
}

}  // namespace ingot::gpu
