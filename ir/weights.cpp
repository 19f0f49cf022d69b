#include "ir/weights.h"

#include <algorithm>
#include <cmath>

#include "ir/elements.h"

namespace ingot {
namespace {

constexpr int width = WeightFormat::strip_width;
constexpr int64_t cache_line = 64;

int64_t scale_bytes(const WeightFormat& format) {
  return round_up(format.blocks() * width * bytes(format.scale), cache_line);
}

int64_t header_bytes(const WeightFormat& format) {
  const int size = format.common_zero_point ? 0 : bytes(format.zero_point);
  return scale_bytes(format) + round_up(format.blocks() * width * size, cache_line);
}

/// Within a part of each strip that starts `start` bytes into it.
Index position(const WeightFormat& format, int64_t start, DType dtype, const Index& line,
               const Index& column) {
  return column / width * (format.strip_bytes() / bytes(dtype)) + start / bytes(dtype) +
         line * width + column % width;
}

/// Copies a matrix into the part of each strip that begins at `first`.
void deal_out(const WeightFormat& format, const Tensor& matrix, const Index& first,
              std::byte* out) {
  const int64_t size = bytes(matrix.dtype);
  for (int64_t strip = 0; strip < format.strips(); ++strip) {
    const int64_t count = std::min<int64_t>(width, format.columns - (strip * width));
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

/// The way back.
Tensor collect(const PackedWeights& weights, DType dtype, const Index& place) {
  const Tensor all = Tensor::borrow(dtype, {weights.storage.size() / bytes(dtype)},
                                    weights.storage.data, weights.storage.owner);
  return view(all, {weights.format.depth, weights.format.columns}, {{place}});
}

/// The bytes of a matrix of i8 or u8, with signed ones moved up by 128.
class Steps {
 public:
  explicit Steps(const Tensor& steps) : steps_(steps), flip_(is_signed(steps.dtype) ? 0x80 : 0) {}

  int offset() const { return flip_; }
  int at(int64_t row, int64_t column) const {
    return flip_ ^ load_element<uint8_t>(steps_.data,
                                         (row * steps_.strides[0]) + (column * steps_.strides[1]));
  }

  /// Visits the elements a strip at a time, which is near in memory whichever way they lie.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (int64_t first = 0; first < steps_.shape[1]; first += width) {
      const int64_t end = std::min(first + width, steps_.shape[1]);
      for (int64_t row = 0; row < steps_.shape[0]; ++row) {
        for (int64_t column = first; column < end; ++column) visit(row, column, at(row, column));
      }
    }
  }

 private:
  const Tensor& steps_;
  int flip_;
};

/// Chooses the bits, and gives what to subtract from each of `Steps` to make it fit them. Signed
/// steps stay centred.
int choose_bits(const Steps& steps, WeightFormat& format) {
  int least = UINT8_MAX;
  int most = 0;
  steps.for_each([&](int64_t, int64_t, int step) {
    least = std::min(least, step);
    most = std::max(most, step);
  });
  for (format.bits = 2;; format.bits *= 2) {
    const int base = std::max(0, steps.offset() - (1 << (format.bits - 1)));
    if (least >= base && most < base + (1 << format.bits)) return base;
  }
}

}  // namespace

int64_t WeightFormat::strip_bytes() const {
  const int64_t rows = is_quantized() ? blocks() * block : depth;
  return header_bytes(*this) + (rows * width * bits / 8);
}

Index WeightFormat::element_at(const Index& row, const Index& column) const {
  return position(*this, header_bytes(*this), element, row / rows_per_element(), column);
}

Index WeightFormat::scale_at(const Index& row, const Index& column) const {
  return position(*this, 0, scale, row / block, column);
}

Index WeightFormat::zero_point_at(const Index& row, const Index& column) const {
  return position(*this, scale_bytes(*this), zero_point, row / block, column);
}

PackedWeights PackedWeights::of_floats(const Tensor& values) {
  const WeightFormat format{values.shape[0], values.shape[1], values.dtype, bits(values.dtype)};
  TensorBuffer packed(DType::u8, {format.strips() * format.strip_bytes()});
  deal_out(format, values, 0, packed.data());
  return {format, packed.tensor()};
}

std::optional<PackedWeights> PackedWeights::of_integers(const Tensor& steps, const Tensor& scales,
                                                        const Tensor& zero_points, int64_t block) {
  WeightFormat format{steps.shape[0], steps.shape[1], DType::u32};
  const Steps source(steps);
  const int base = choose_bits(source, format);
  while (block < format.depth && block % format.rows_per_element() != 0) {
    if (format.bits == 8) return {};
    format.bits *= 2;
  }
  const int per_word = format.rows_per_element();
  format.block = round_up(std::min(block, format.depth), per_word);
  format.scale = scales.dtype;

  std::vector<double> zeros = zero_points.to_doubles();
  for (double& zero : zeros) zero += source.offset() - base;
  const auto is_byte = [](double zero) { return zero == std::clamp(std::floor(zero), 0.0, 255.0); };
  if (!std::ranges::all_of(zeros, is_byte)) format.zero_point = DType::f32;
  if (std::ranges::count(zeros, zeros[0]) == std::ssize(zeros)) format.common_zero_point = zeros[0];

  TensorBuffer packed(DType::u8, {format.strips() * format.strip_bytes()});
  deal_out(format, scales, format.scale_at(0, 0), packed.data());
  if (!format.common_zero_point) {
    deal_out(format, Tensor::of(format.zero_point, zero_points.shape, zeros),
             format.zero_point_at(0, 0), packed.data());
  }
  uint32_t* words = packed.as<uint32_t>().data() + format.element_at(0, 0).constant();
  const int64_t strip_words = format.strip_bytes() / bytes(DType::u32);
  source.for_each([&](int64_t row, int64_t column, int step) {
    const int64_t bit = row * format.bits;
    words[(column / width * strip_words) + (bit / WeightFormat::word_bits * width) +
          (column % width)] |= static_cast<uint32_t>(step - base)
                               << (bit % WeightFormat::word_bits);
  });
  return PackedWeights{format, packed.tensor()};
}

Tensor PackedWeights::unpack() const {
  const Index row = axis(0, format.depth);
  const Index column = axis(1, format.columns);
  const Tensor elements = collect(*this, format.element, format.element_at(row, column));
  if (!format.is_quantized()) return convert(elements, DType::f32);

  const auto floats = [](const Tensor& tensor) { return convert(tensor, DType::f32).dense(); };
  const Tensor words = elements.dense();
  const Tensor scales = floats(collect(*this, format.scale, format.scale_at(row, column)));
  const Tensor zeros =
      floats(format.common_zero_point
                 ? Tensor::splat(Scalar::of(DType::f32, *format.common_zero_point), words.shape)
                 : collect(*this, format.zero_point, format.zero_point_at(row, column)));
  TensorBuffer result(DType::f32, words.shape);
  const std::span<float> values = result.as<float>();
  for (int64_t i = 0; i < words.size(); ++i) {
    const int64_t shift = i / format.columns * format.bits % WeightFormat::word_bits;
    const uint32_t step = (load_element<uint32_t>(words.data, i) >> shift) % (1U << format.bits);
    values[i] = (static_cast<float>(step) - load_element<float>(zeros.data, i)) *
                load_element<float>(scales.data, i);
  }
  return result.tensor();
}

}  // namespace ingot
