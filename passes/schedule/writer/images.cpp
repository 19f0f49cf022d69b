// Reads and writes of tensors that lie in images.
#include <algorithm>

#include "ir/error.h"
#include "passes/schedule/writer/writer.h"

namespace ingot {
namespace {

constexpr int channels = Layout::Pixels::lanes;

bool uses_lane(const Index& index) { return index.uses(Variable::Kind::lane); }

/// A sampler's coordinates may be as narrow as 16 bits, so one that could wrap stops at the edge.
Value coordinate(Builder& b, const Index& index, int64_t length) {
  const bool is_narrow = index.low() >= INT16_MIN && index.high() <= INT16_MAX;
  return b.convert(b.value(is_narrow ? index : clamp(index, -1, length)), DType::i32);
}

Value channel_of(Builder& b, Value pixel, const Index& channel) {
  Value chosen = b.extract(pixel, static_cast<int>(channel.low()));
  for (int i = static_cast<int>(channel.low()) + 1; i <= channel.high(); ++i) {
    chosen = b.compute(Op::select, {b.holds(Indices{channel - i}), b.extract(pixel, i), chosen});
  }
  return chosen;
}

}  // namespace

Placement KernelWriter::constant(PackedConstant packed, const Layout& layout) {
  Buffer buffer{{Space::constants, 0, 0, packed.byte_size()}, std::move(packed)};
  if (layout.image) {
    buffer.region.space = Space::image;
    buffer.image = {layout.image->width, layout.image->height, layout.dtype};
  }
  buffers_.push_back(std::move(buffer));
  return {static_cast<int>(buffers_.size()) - 1, layout};
}

/// Lanes that lie in one pixel share its read, since the builder makes each read once.
Value KernelWriter::load_pixels(const Placement& from, const Indices& coordinates, int lanes) {
  const Layout::Pixels& image = *from.layout.image;
  const auto pixel_at = [&](const Index& place, const Index& row) {
    const Value x = coordinate(b, place / channels, image.width);
    const Value y = coordinate(b, row, image.height);
    return b.read_image(pointer(from.buffer), x, y);
  };
  const auto [place, row] = from.layout.in_image(coordinates);
  if (!uses_lane(place) && !uses_lane(row))
    return channel_of(b, pixel_at(place, row), place % channels);
  Values parts;
  for (int lane = 0; lane < lanes; ++lane) {
    const Indices own = at_lane({place, row}, lane);
    parts.push_back(channel_of(b, pixel_at(own[0], own[1]), own[0] % channels));
  }
  return b.join(parts);
}

/// Lanes that fail a guard are the padding, which readers take to be zero.
void KernelWriter::write_pixel(const Indices& coordinates, Value value, const Indices& guards) {
  const Placement& to = problem.destination;
  const Layout::Pixels& image = *to.layout.image;
  const auto [place, row] = to.layout.in_image(at_lane(coordinates, 0));
  expect(b.type(value).lanes == channels && std::ranges::all_of(guards, uses_lane),
         "an image is written a whole pixel at a time");
  // A device may round toward zero as it writes f16, and that bias would grow with every layer.
  value = convert(convert(value, to.layout.dtype), DType::f32);
  if (const Value is_real = holds(guards, channels))
    value = b.compute(Op::select, {is_real, value, b.like(value, 0)});
  b.emit(instruction::WriteImage{},
         {pointer(to.buffer), coordinate(b, place / channels, image.width),
          coordinate(b, row, image.height), value});
}

}  // namespace ingot
