#include "ir/elements.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "ir/error.h"

namespace ingot {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

float from_f16(uint16_t code) {
  const uint32_t sign = (code & 0x8000U) << 16;
  const uint32_t rest = code & 0x7fffU;
  if (rest >= 0x7c00) return std::bit_cast<float>(sign | 0x7f800000U | (rest << 13));
  if (rest >= 0x0400) return std::bit_cast<float>(sign | ((rest << 13) + ((127U - 15) << 23)));
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(static_cast<float>(rest) * 0x1p-24F));
}

uint16_t to_f16(float value) {
  const uint32_t sign = (std::bit_cast<uint32_t>(value) >> 16) & 0x8000;
  const uint32_t rest = std::bit_cast<uint32_t>(value) & 0x7fffffff;
  if (rest >= std::bit_cast<uint32_t>(0x1p16F)) return sign | (rest > 0x7f800000 ? 0x7e00 : 0x7c00);
  if (rest < std::bit_cast<uint32_t>(0x1p-14F)) {
    // Floats next to 0.5 are as far apart as f16 subnormals, so the addition does the rounding.
    return sign | (std::bit_cast<uint32_t>(std::bit_cast<float>(rest) + 0.5F) & 0x7ff);
  }
  return sign | ((rest - ((127U - 15) << 23) + 0xfff + ((rest >> 13) & 1)) >> 13);
}

float from_bf16(uint16_t value) { return std::bit_cast<float>(uint32_t{value} << 16); }

uint16_t to_bf16(float value) {
  const auto word = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return (word >> 16) | 0x40;
  return (word + 0x7fff + ((word >> 16) & 1)) >> 16;
}

/// An inexact result gets an odd last bit, which makes a second rounding to fewer bits correct.
float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || std::isnan(value)) return nearest;
  const uint32_t overshoot = std::abs(nearest) > std::abs(value) ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(nearest) - overshoot) | 1);
}

double integer_to_float(int64_t value, DType from, DType to) {
  const bool negative = value < 0 && from != DType::u64;
  uint64_t magnitude = negative ? 0 - static_cast<uint64_t>(value) : value;
  if (to != DType::f64 && (magnitude >> 53) != 0 && (magnitude & 0x7ff) != 0) {
    magnitude = (magnitude & ~uint64_t{0x7ff}) | 0x800;  // round to odd again
  }
  return negative ? -static_cast<double>(magnitude) : static_cast<double>(magnitude);
}

void floats_to_integers(std::span<const double> in, DType to, std::span<int64_t> out) {
  if (to == DType::boolean) {
    for (size_t i = 0; i < in.size(); ++i) out[i] = in[i] != 0 ? 1 : 0;
    return;
  }
  const bool with_sign = is_signed(to);
  const int value_bits = bits(to) - (with_sign ? 1 : 0);
  const double limit = std::ldexp(1, value_bits);
  const auto highest = static_cast<int64_t>(~uint64_t{0} >> (64 - value_bits));
  const double lowest = with_sign ? -limit : 0;
  for (size_t i = 0; i < in.size(); ++i) {
    const double value = std::isnan(in[i]) ? 0 : std::max(in[i], lowest);
    if (value >= limit) {
      out[i] = highest;
    } else {
      out[i] = value < 0 ? static_cast<int64_t>(value)
                         : static_cast<int64_t>(static_cast<uint64_t>(value));
    }
  }
}

double from_fields(unsigned code, int exponent_bits, int fraction_bits, int bias) {
  const unsigned fraction = code & ((1U << fraction_bits) - 1);
  const int exponent = static_cast<int>((code >> fraction_bits) & ((1U << exponent_bits) - 1));
  const double magnitude = std::ldexp(exponent == 0 ? fraction : fraction + (1U << fraction_bits),
                                      std::max(exponent, 1) - bias - fraction_bits);
  return ((code >> (exponent_bits + fraction_bits)) & 1) != 0 ? -magnitude : magnitude;
}

double from_small_float(DType dtype, unsigned code) {
  switch (dtype) {
    case DType::f8e4m3fn: return (code & 0x7f) == 0x7f ? not_a_number : from_fields(code, 4, 3, 7);
    case DType::f8e4m3fnuz: return code == 0x80 ? not_a_number : from_fields(code, 4, 3, 8);
    case DType::f8e5m2: return from_f16(code << 8);
    case DType::f8e5m2fnuz: return code == 0x80 ? not_a_number : from_fields(code, 5, 2, 16);
    case DType::f8e8m0:
      return code == 0xff ? not_a_number : std::ldexp(1, static_cast<int>(code) - 127);
    case DType::f4e2m1: return from_fields(code, 2, 1, 1);
    default: bug("{} is not a float", to_string(dtype));
  }
}

/// Tries every code: only literals and fill values come this way.
uint8_t to_small_float(DType dtype, double value) {
  const double largest = dtype == DType::f8e8m0 ? 0x1p127 : 0x1p16;
  const double wanted = std::clamp(value, -largest, largest);
  unsigned best = 0;
  double best_distance = std::numeric_limits<double>::infinity();
  for (unsigned code = 0; code < (1U << bits(dtype)); ++code) {
    const double candidate = from_small_float(dtype, code);
    if (std::isnan(candidate) && std::isnan(value)) return code;
    const double distance = std::abs(candidate - wanted);
    const bool wins_tie = code % 2 == 0 && std::signbit(candidate) == std::signbit(value);
    if (distance < best_distance || (distance == best_distance && wins_tie)) {
      best = code;
      best_distance = distance;
    }
  }
  return best;
}

template <class Stored, class Wide, class Decode>
void load_all(const std::byte* in, std::span<Wide> out, Decode decode) {
  for (size_t i = 0; i < out.size(); ++i) out[i] = decode(load_element<Stored>(in, i));
}

template <class Stored, class Wide>
void load_all(const std::byte* in, std::span<Wide> out) {
  load_all<Stored>(in, out, [](Stored value) { return static_cast<Wide>(value); });
}

template <class Stored, class Wide, class Encode>
void store_all(std::span<const Wide> in, std::byte* out, Encode encode) {
  for (size_t i = 0; i < in.size(); ++i) store_element<Stored>(out, i, encode(in[i]));
}

template <class Stored, class Wide>
void store_all(std::span<const Wide> in, std::byte* out) {
  store_all<Stored>(in, out, [](Wide value) { return static_cast<Stored>(value); });
}

/// The conversions that pack weights, without the way through doubles.
bool convert_directly(DType from, const std::byte* in, DType to, std::byte* out, int64_t count) {
  if (from == to) {
    std::copy_n(in, count * bytes(to), out);
  } else if (from == DType::f32 && to == DType::f16) {
    for (int64_t i = 0; i < count; ++i) store_element(out, i, to_f16(load_element<float>(in, i)));
  } else if (from == DType::f32 && to == DType::bf16) {
    for (int64_t i = 0; i < count; ++i) {
      store_element(out, i, to_bf16(load_element<float>(in, i)));
    }
  } else {
    return false;
  }
  return true;
}

}  // namespace

void widen(DType dtype, const std::byte* in, std::span<double> out) {
  switch (dtype) {
    case DType::f16: load_all<uint16_t>(in, out, [](uint16_t x) { return from_f16(x); }); break;
    case DType::bf16: load_all<uint16_t>(in, out, [](uint16_t x) { return from_bf16(x); }); break;
    case DType::f32: load_all<float>(in, out); break;
    case DType::f64: load_all<double>(in, out); break;
    default: load_all<uint8_t>(in, out, [&](uint8_t x) { return from_small_float(dtype, x); });
  }
}

void widen(DType dtype, const std::byte* in, std::span<int64_t> out) {
  switch (dtype) {
    case DType::boolean: load_all<uint8_t>(in, out, [](uint8_t x) { return x ? 1 : 0; }); break;
    case DType::i4: load_all<uint8_t>(in, out, [](uint8_t x) { return (x & 7) - (x & 8); }); break;
    case DType::u4: load_all<uint8_t>(in, out, [](uint8_t x) { return x & 15; }); break;
    case DType::i8: load_all<int8_t>(in, out); break;
    case DType::u8: load_all<uint8_t>(in, out); break;
    case DType::i16: load_all<int16_t>(in, out); break;
    case DType::u16: load_all<uint16_t>(in, out); break;
    case DType::i32: load_all<int32_t>(in, out); break;
    case DType::u32: load_all<uint32_t>(in, out); break;
    case DType::i64:
    case DType::u64: load_all<int64_t>(in, out); break;
    default: bug("{} is not an integer", to_string(dtype));
  }
}

void narrow(DType dtype, std::span<const double> in, std::byte* out) {
  switch (dtype) {
    case DType::f16:
      store_all<uint16_t>(in, out, [](double x) { return to_f16(round_to_odd(x)); });
      break;
    case DType::bf16:
      store_all<uint16_t>(in, out, [](double x) { return to_bf16(round_to_odd(x)); });
      break;
    case DType::f32: store_all<float>(in, out); break;
    case DType::f64: store_all<double>(in, out); break;
    default: store_all<uint8_t>(in, out, [&](double x) { return to_small_float(dtype, x); });
  }
}

void narrow(DType dtype, std::span<const int64_t> in, std::byte* out) {
  if (dtype == DType::boolean) {
    store_all<uint8_t>(in, out, [](int64_t x) { return x != 0 ? 1 : 0; });
    return;
  }
  switch (bits(dtype)) {
    case 4: store_all<uint8_t>(in, out, [](int64_t x) { return x & 15; }); break;
    case 8: store_all<uint8_t>(in, out); break;
    case 16: store_all<uint16_t>(in, out); break;
    case 32: store_all<uint32_t>(in, out); break;
    default: store_all<int64_t>(in, out);
  }
}

void convert_elements(DType from, const std::byte* in, DType to, std::byte* out, int64_t count) {
  if (convert_directly(from, in, to, out, count)) return;
  constexpr int64_t chunk = 512;
  std::array<double, chunk> float_storage;
  std::array<int64_t, chunk> integer_storage;
  for (int64_t done = 0; done < count; done += chunk) {
    const size_t length = std::min(chunk, count - done);
    const std::span<double> floats(float_storage.data(), length);
    const std::span<int64_t> integers(integer_storage.data(), length);
    if (is_float(from)) {
      widen(from, in + (done * bytes(from)), floats);
      if (!is_float(to)) floats_to_integers(floats, to, integers);
    } else {
      widen(from, in + (done * bytes(from)), integers);
      if (is_float(to)) {
        for (size_t i = 0; i < length; ++i) floats[i] = integer_to_float(integers[i], from, to);
      }
    }
    if (is_float(to)) {
      narrow(to, floats, out + (done * bytes(to)));
    } else {
      narrow(to, integers, out + (done * bytes(to)));
    }
  }
}

}  // namespace ingot
