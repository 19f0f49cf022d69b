#include "ir/weights.h"

#include <algorithm>

#include "ir/elements.h"

namespace ingot {
namespace {

constexpr int64_t widest_load = 16;

/// Each part of a wide strip starts a line of the cache.
int64_t part_bytes(const WeightFormat& format, DType dtype) {
  const int64_t line = std::max<int64_t>(int64_t{4} * format.strip_width, widest_load);
  return round_up(format.blocks() * format.strip_width * bytes(dtype), line);
}

int64_t header_bytes(const WeightFormat& format) {
  return part_bytes(format, format.scale) +
         (format.common_zero_point ? 0 : part_bytes(format, format.zero_point));
}

/// Within a part of each strip that starts `start` bytes into it.
Index position(const WeightFormat& format, int64_t start, DType dtype, const Index& line,
               const Index& column) {
  const int width = format.strip_width;
  return column / width * (format.strip_bytes() / bytes(dtype)) + start / bytes(dtype) +
         line * width + column % width;
}

/// Copies a matrix into the part of each strip that begins at `first`.
void deal_out(const WeightFormat& format, const Tensor& matrix, const Index& first,
              std::byte* out) {
  const int64_t size = bytes(matrix.dtype);
  const int64_t width = format.strip_width;
  for (int64_t strip = 0; strip < format.strips(); ++strip) {
    const int64_t count = std::min(width, format.columns - (strip * width));
    const std::byte* from = matrix.data + (strip * width * matrix.strides[1] * size);
    std::byte* to = out + (strip * format.strip_bytes()) + (first.constant() * size);
    for (int64_t line = 0; line < matrix.shape[0]; ++line) {
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(to + (((line * width) + i) * size),
                    from + (((line * matrix.strides[0]) + (i * matrix.strides[1])) * size), size);
      }
    }
  }
}

/// Goes a strip at a time, which is near in memory whichever way the values lie.
void pack_words(const WeightFormat& format, const Tensor& values, uint32_t* out) {
  const int64_t width = format.strip_width;
  const int fields = format.rows_per_element();
  const int bias = format.bias(values.dtype);
  const uint32_t mask = (1U << format.bits) - 1;
  const int64_t step = values.strides[0];
  for (int64_t first = 0; first < format.columns; first += width) {
    uint32_t* line = out + format.element_at(0, first).constant();
    const int64_t columns = std::min(width, format.columns - first);
    for (int64_t row = 0; row < format.depth; row += fields, line += width) {
      const int64_t count = std::min<int64_t>(fields, format.depth - row);
      for (int64_t i = 0; i < columns; ++i) {
        const std::byte* from = values.data + (row * step) + ((first + i) * values.strides[1]);
        uint32_t word = 0;
        for (int64_t k = count; k-- > 0;)
          word = (word << format.bits) | ((load_element<uint8_t>(from, k * step) + bias) & mask);
        line[i] = word;
      }
    }
  }
}

}  // namespace

int64_t WeightFormat::strip_bytes() const {
  const int64_t rows = is_quantized() ? blocks() * block : depth;
  return header_bytes(*this) + round_up(rows * strip_width * bits / 8, widest_load);
}

Index WeightFormat::element_at(const Index& row, const Index& column) const {
  return position(*this, header_bytes(*this), element, row / rows_per_element(), column);
}

Index WeightFormat::scale_at(const Index& row, const Index& column) const {
  return position(*this, 0, scale, row / block, column);
}

Index WeightFormat::zero_point_at(const Index& row, const Index& column) const {
  return position(*this, part_bytes(*this, scale), zero_point, row / block, column);
}

Tensor WeightFormat::pack(const Tensor& values, const Tensor& scales,
                          const Tensor& zero_points) const {
  TensorBuffer packed(DType::u8, {byte_size()});
  if (!is_quantized()) {
    deal_out(*this, values, 0, packed.data());
    return packed.tensor();
  }
  deal_out(*this, scales, scale_at(0, 0), packed.data());
  if (!common_zero_point) {
    std::vector<double> raised = zero_points.to_doubles();
    for (double& zero : raised) zero += bias(values.dtype);
    deal_out(*this, Tensor::of(zero_point, zero_points.shape, raised), zero_point_at(0, 0),
             packed.data());
  }
  pack_words(*this, values, packed.as<uint32_t>().data());
  return packed.tensor();
}

std::pair<int, int> range_of_bytes(const Tensor& integers) {
  const Tensor all = integers.dense();
  const uint8_t flip = is_signed(all.dtype) ? 0x80 : 0;
  uint8_t least = UINT8_MAX;
  uint8_t most = 0;
  for (int64_t i = 0, size = all.size(); i < size; ++i) {
    const uint8_t raised = load_element<uint8_t>(all.data, i) ^ flip;
    least = std::min(least, raised);
    most = std::max(most, raised);
  }
  return {least - flip, most - flip};
}

}  // namespace ingot
