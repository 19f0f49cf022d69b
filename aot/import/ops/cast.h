// Conversion between any two dtypes, the storage-only ones included. Those are decoded and encoded
// with integer and float arithmetic, so no later stage computes with them.
#pragma once

#include "aot/import/ops/value.h"

namespace ingot::ops {

struct CastOptions {
  /// Whether a value beyond an 8-bit float's range gives its largest number, or else infinity or
  /// NaN.
  bool saturate = true;
  /// How f8e8m0, which holds only powers of two, rounds. The other floats round to nearest even.
  enum class Rounding : uint8_t { up, down, nearest } rounding = Rounding::up;
};

Value cast(Value x, DType dtype, const CastOptions& options = {});

}  // namespace ingot::ops
