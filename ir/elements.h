// Arithmetic on runs of consecutive elements, which need not be aligned. Floats are computed as
// doubles and integers in 64 bits, and every result is rounded once, to nearest even.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "ir/scalar.h"

namespace ingot {

template <class Element>
Element load_element(const std::byte* data, int64_t position) {
  Element value;
  std::memcpy(&value, data + (position * static_cast<int64_t>(sizeof value)), sizeof value);
  return value;
}

template <class Element>
void store_element(std::byte* data, int64_t position, Element value) {
  std::memcpy(data + (position * static_cast<int64_t>(sizeof value)), &value, sizeof value);
}

/// Floats to doubles, and the rest to integers, exactly. A u64 keeps its bits.
void widen(DType dtype, const std::byte* in, std::span<double> out);
void widen(DType dtype, const std::byte* in, std::span<int64_t> out);
/// The way back, to a dtype that widens to the same type. Integers wrap.
void narrow(DType dtype, std::span<const double> in, std::byte* out);
void narrow(DType dtype, std::span<const int64_t> in, std::byte* out);

/// `Op::convert`, extended to storage-only types, whose floats saturate.
void convert_elements(DType from, const std::byte* in, DType to, std::byte* out, int64_t count);

/// Any operation. `operand` is the dtype of the last operand.
void compute_elements(Op op, DType operand, std::span<const std::byte* const> in, DType result,
                      std::byte* out, int64_t count);

/// One of the operations that have an `identity`, on widened elements.
double combine(Op op, DType dtype, double a, double b);
int64_t combine(Op op, DType dtype, int64_t a, int64_t b);

}  // namespace ingot
