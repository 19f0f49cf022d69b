// The numbers for element types in bundles and the C interface, which are ONNX's numbers too.
#pragma once

#include <cstdint>
#include <optional>

#include "ingot.h"
#include "ir/dtype.h"

namespace ingot {

ingot_dtype dtype_code(DType dtype);
std::optional<DType> dtype_of_code(int64_t code);

}  // namespace ingot
